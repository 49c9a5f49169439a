#include "support/layouts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "tensorcas/display.h"
#include "tensorcas/error.h"

namespace tensorcas {
namespace {

void copy_dimension(std::size_t dimension, const Layout& from, const std::byte* source,
                    const Layout& to, std::byte* target) {
  const std::int64_t size = from.dtype.size;
  if (dimension == from.shape.size()) {
    std::memcpy(target, source, size);
  } else if (dimension + 1 == from.shape.size() && from.strides.back() == 1 &&
             to.strides.back() == 1) {
    std::memcpy(target, source, from.shape.back() * size);
  } else {
    for (std::int64_t i = 0; i < from.shape[dimension]; ++i) {
      copy_dimension(dimension + 1, from, source + i * from.strides[dimension] * size, to,
                     target + i * to.strides[dimension] * size);
    }
  }
}

}  // namespace

void check_buffer(const void* data, std::uint64_t size) {
  if (data == nullptr && size > 0) {
    throw InvalidArgumentError("a buffer of " + std::to_string(size) +
                               " bytes has a null pointer; allocate it first");
  }
}

void check_bounds(const KeyPath& key, const Layout& layout, std::uint64_t storage_size) {
  const std::uint64_t extent = layout.extent();
  if (extent > 0 && layout.offset + extent > storage_size) {
    throw InvalidArgumentError(
        fmt::format("the tensor {}, {}, needs {} bytes but its storage has {}; was the storage "
                    "freed or resized?",
                    quote(to_string(key)), describe(layout), layout.offset + extent, storage_size));
  }
}

void copy_values(const Layout& from, const void* from_storage, const Layout& to, void* to_storage) {
  if (from.extent() == 0) return;
  copy_dimension(0, from, static_cast<const std::byte*>(from_storage) + from.offset, to,
                 static_cast<std::byte*>(to_storage) + to.offset);
}

ByteRange trim(std::span<Layout* const> layouts) {
  std::uint64_t begin = UINT64_MAX;
  std::uint64_t end = 0;
  const Layout* widest = nullptr;
  for (const Layout* layout : layouts) {
    if (const std::uint64_t extent = layout->extent(); extent > 0) {
      begin = std::min(begin, layout->offset);
      end = std::max(end, layout->offset + extent);
      if (widest == nullptr || layout->dtype.size > widest->dtype.size) widest = layout;
    }
  }
  if (widest == nullptr) {
    begin = 0;
  } else {
    const std::uint64_t width = widest->dtype.size;
    const std::uint64_t padding = (width - (widest->offset - begin) % width) % width;
    if (padding <= begin) begin -= padding;
  }
  for (Layout* layout : layouts) layout->offset = layout->extent() > 0 ? layout->offset - begin : 0;
  return {begin, end - begin};
}

}  // namespace tensorcas
