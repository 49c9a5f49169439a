#pragma once

// The sparse planes of format 1, as pairs: skip gaps[i] of the fill, then comes values[i].

#include <algorithm>
#include <cstddef>
#include <span>

namespace tensorcas::kernels {

/// Returns false if the pairs run past the end of the plane.
inline bool apply_exceptions(std::byte fill, std::size_t pairs, const std::byte* gaps,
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
