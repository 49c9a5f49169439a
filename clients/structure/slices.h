// Reads a slice of a stored tensor, whatever its strides, and touches few chunks outside it.
#pragma once

#include "tensorcas/snapshot.h"

namespace tensorcas::structure {

/// Some of the indices of one dimension.
struct Span {
  std::int64_t start = 0;
  std::int64_t count = 0;
  std::int64_t step = 1;
};

/// Fills host memory with the stored elements of the slice, in row-major order. There is one span
/// for each dimension. Throws InvalidArgumentError if they or the memory do not fit the tensor.
void read_slice(Reader& reader, const StoredTensor& tensor, std::span<const Span> spans,
                MutableByteSpan into);

}  // namespace tensorcas::structure
