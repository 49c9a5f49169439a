#pragma once

// These types describe a tensor without PyTorch: the type of its elements, where they lie in a
// buffer, and the key under which it is saved.

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "tensorcas/buffer.h"

namespace tensorcas {

/// An element type, by PyTorch's name for it: {"bfloat16", 2}. Any name can be stored.
struct DType {
  std::string name = "uint8";
  std::uint32_t size = 1;

  /// For a client's bytes that are no array, such as code: they compress harder, and their deltas
  /// find what has moved.
  static DType document() { return {"document", 1}; }

  friend bool operator==(const DType&, const DType&) = default;
};

/// Where a tensor's elements lie in its storage.
struct Layout {
  DType dtype{};
  std::vector<std::int64_t> shape{};
  std::vector<std::int64_t> strides{};  ///< In elements; never negative.
  std::uint64_t offset = 0;             ///< In bytes.
  bool conjugated = false;              ///< The values are the conjugates of the stored ones.
  bool negated = false;                 ///< The values are the negations of the stored ones.

  /// Row-major, at offset 0.
  static Layout contiguous(DType dtype, std::vector<std::int64_t> shape);

  /// Bytes from the first element to the end of the last; 0 if there are no elements. Throws
  /// InvalidArgumentError for a malformed layout, so a layout with an extent is a valid one.
  std::uint64_t extent() const;
  /// Whether the elements fill the extent, once each, in some order of the dimensions.
  bool is_dense() const;
  /// Whether copying one extent over the other would put every value in its place.
  bool has_same_bytes_as(const Layout& other) const;

  friend bool operator==(const Layout&, const Layout&) = default;
};

/// A block of a tensor: for each dimension, where it starts and how far it reaches.
struct Box {
  std::vector<std::int64_t> offsets{};
  std::vector<std::int64_t> sizes{};

  static Box whole(const std::vector<std::int64_t>& shape) {
    return {std::vector<std::int64_t>(shape.size()), shape};
  }
  bool lies_within(const std::vector<std::int64_t>& shape) const;

  friend auto operator<=>(const Box&, const Box&) = default;
};

/// Copies the stored elements of one host tensor into another of the same dtype and shape.
void copy_values(const Layout& from, const void* from_storage, const Layout& to, void* to_storage);

template <class Buffer>
struct BasicTensor {
  Layout layout{};
  Buffer storage{};
};

using ConstTensor = BasicTensor<ConstBuffer>;
using MutableTensor = BasicTensor<MutableBuffer>;

/// The way to a tensor through nested dictionaries and lists: {"optimizer", "state", 0, "exp_avg"}.
using KeyPath = std::vector<std::variant<std::string, std::int64_t>>;

/// The parts joined by '/', for display. Distinct paths can look alike.
std::string to_string(const KeyPath& key);

}  // namespace tensorcas
