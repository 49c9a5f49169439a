#include "tensorcas/tensor.h"

#include <fmt/format.h>

#include <algorithm>

#include "tensorcas/display.h"
#include "tensorcas/error.h"

namespace tensorcas {
namespace {

constexpr std::size_t kMaxRank = 1024;
constexpr std::size_t kMaxDTypeName = 256;

[[noreturn]] void refuse(const Layout& layout, const char* reason) {
  throw InvalidArgumentError(fmt::format("the tensor {} with strides [{}] is invalid: {}",
                                         describe(layout), fmt::join(layout.strides, ", "),
                                         reason));
}

bool is_empty(const Layout& layout) {
  return std::count(layout.shape.begin(), layout.shape.end(), 0) != 0;
}

}  // namespace

Layout Layout::contiguous(DType dtype, std::vector<std::int64_t> shape) {
  Layout layout{std::move(dtype), std::move(shape)};
  layout.strides.assign(layout.shape.size(), 1);
  for (std::size_t i = layout.shape.size(); i > 1; --i) {
    if (__builtin_mul_overflow(layout.strides[i - 1],
                               std::max<std::int64_t>(layout.shape[i - 1], 1),
                               &layout.strides[i - 2])) {
      refuse(layout, "its size overflows");
    }
  }
  return layout;
}

std::uint64_t Layout::extent() const {
  if (dtype.size == 0 || dtype.name.empty() || dtype.name.size() > kMaxDTypeName) {
    refuse(*this, "a dtype needs a size, and a name of 1 to 256 bytes");
  }
  if (shape.size() != strides.size() || shape.size() > kMaxRank) {
    refuse(*this, "it needs one stride for each of at most 1024 dimensions");
  }
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] < 0 || strides[i] < 0) refuse(*this, "a size or stride is negative");
  }
  if (is_empty(*this)) return 0;

  std::int64_t reach = 1;
  std::int64_t scratch = 0;
  bool overflow = false;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    overflow = overflow || __builtin_mul_overflow(shape[i] - 1, strides[i], &scratch) ||
               __builtin_add_overflow(reach, scratch, &reach);
  }
  if (overflow || __builtin_mul_overflow(reach, dtype.size, &reach) ||
      __builtin_add_overflow(reach, offset, &scratch)) {
    refuse(*this, "its size overflows");
  }
  return reach;
}

bool Box::lies_within(const std::vector<std::int64_t>& shape) const {
  if (offsets.size() != shape.size() || sizes.size() != shape.size()) return false;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (offsets[i] < 0 || sizes[i] < 0 || sizes[i] > shape[i] || offsets[i] > shape[i] - sizes[i]) {
      return false;
    }
  }
  return true;
}

bool Layout::is_dense() const {
  if (extent() == 0) return true;
  std::vector<std::pair<std::int64_t, std::int64_t>> dimensions;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] > 1) dimensions.emplace_back(strides[i], shape[i]);
  }
  std::sort(dimensions.begin(), dimensions.end());
  std::int64_t filled = 1;
  for (const auto& [stride, size] : dimensions) {
    if (stride != filled) return false;
    filled *= size;
  }
  return true;
}

bool Layout::has_same_bytes_as(const Layout& other) const {
  if (dtype != other.dtype || shape != other.shape || extent() != other.extent()) return false;
  if (is_empty(*this)) return true;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] > 1 && strides[i] != other.strides[i]) return false;
  }
  return conjugated == other.conjugated && negated == other.negated && is_dense();
}

std::string describe(const Layout& layout) {
  return fmt::format("{}[{}]", escape(layout.dtype.name), fmt::join(layout.shape, ", "));
}

std::string to_string(const KeyPath& key) {
  std::string text;
  for (const auto& part : key) {
    if (&part != key.data()) text += '/';
    text += std::visit([](const auto& value) { return fmt::to_string(value); }, part);
  }
  return text;
}

}  // namespace tensorcas
