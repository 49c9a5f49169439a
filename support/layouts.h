#pragma once

// These functions check that tensors lie within their memory, and find the part that they use.

#include <span>

#include "tensorcas/tensor.h"

namespace tensorcas {

/// Throws InvalidArgumentError for a null pointer with a size.
void check_buffer(const void* data, std::uint64_t size);

/// Throws InvalidArgumentError unless the tensor lies within `storage_size` bytes.
void check_bounds(const KeyPath& key, const Layout& layout, std::uint64_t storage_size);

struct ByteRange {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;

  std::uint64_t end() const { return offset + size; }
};

/// Returns the part of their common storage that the tensors reach, and counts their offsets from
/// its start instead. It starts early if that keeps the widest element aligned.
ByteRange trim(std::span<Layout* const> layouts);

}  // namespace tensorcas
