// Decodes stored elements as numbers, so that diff can measure differences without PyTorch.
#pragma once

#include "tensorcas/tensor.h"

namespace tensorcas {

/// Reads the elements of one dtype as doubles. A complex one has two parts.
struct Numbers {
  /// `decode` is null if the dtype is not known.
  static Numbers of(const DType& dtype);

  void (*decode)(const std::byte* parts, std::size_t count, double* into) = nullptr;
  std::uint32_t parts = 1;
};

}  // namespace tensorcas
