#include "kernels/cpu/sparse.h"

#include <algorithm>
#include <bit>
#include <cstdint>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/sparse.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorcas::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::size_t kGroup = 64;

/// Bit i is set if byte i is not the fill. `count` is at most kGroup.
HWY_INLINE std::uint64_t exceptions_in(const std::byte* bytes, std::size_t count, std::byte fill) {
  std::uint64_t mask = 0;
#if HWY_TARGET != HWY_SCALAR
  if (count == kGroup) {
    const hn::CappedTag<std::uint8_t, kGroup> d;
    const auto fills = hn::Set(d, std::to_integer<std::uint8_t>(fill));
    for (std::size_t i = 0; i < kGroup; i += hn::Lanes(d)) {
      const auto lanes = hn::LoadU(d, reinterpret_cast<const std::uint8_t*>(bytes + i));
      std::uint64_t equal = 0;
      hn::StoreMaskBits(d, hn::Eq(lanes, fills), reinterpret_cast<std::uint8_t*>(&equal));
      mask |= equal << i;
    }
    return ~mask;
  }
#endif
  for (std::size_t i = 0; i < count; ++i) mask |= std::uint64_t{bytes[i] != fill} << i;
  return mask;
}

std::optional<std::size_t> find_exceptions(std::span<const std::byte> plane, std::byte fill,
                                           std::size_t most, std::byte* gaps, std::byte* values) {
  constexpr std::size_t kLongestGap = 255;
  std::size_t pairs = 0;
  std::size_t covered = 0;
  for (std::size_t group = 0; group < plane.size(); group += kGroup) {
    std::uint64_t mask = exceptions_in(&plane[group], std::min(kGroup, plane.size() - group), fill);
    for (; mask != 0; mask &= mask - 1) {
      for (const std::size_t at = group + std::countr_zero(mask); covered <= at; ++pairs) {
        if (pairs == most) return std::nullopt;
        const std::size_t next = std::min(at, covered + kLongestGap);
        gaps[pairs] = static_cast<std::byte>(next - covered);
        values[pairs] = plane[next];
        covered = next + 1;
      }
    }
  }
  return pairs;
}

}  // namespace tensorcas::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorcas::kernels {

HWY_EXPORT(find_exceptions);

std::optional<std::size_t> find_exceptions(std::span<const std::byte> plane, std::byte fill,
                                           std::size_t most, std::byte* gaps, std::byte* values) {
  return HWY_DYNAMIC_DISPATCH(find_exceptions)(plane, fill, most, gaps, values);
}

bool apply_exceptions(std::byte fill, std::size_t pairs, const std::byte* gaps,
                      const std::byte* values, std::span<std::byte> plane) {
  std::fill(plane.begin(), plane.end(), fill);
  for (std::size_t i = 0, at = 0; i < pairs; ++i, ++at) {
    at += std::to_integer<std::size_t>(gaps[i]);
    if (at >= plane.size()) return false;
    plane[at] = values[i];
  }
  return true;
}

}  // namespace tensorcas::kernels
#endif
