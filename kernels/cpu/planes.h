#pragma once

// Byte planes. Each little-endian element is rotated left by one bit, which moves a float's sign to
// the bottom and leaves its exponent alone in the top byte; byte k of every element then forms
// plane k. `width` is 1, 2, 4 or 8. Buffers may have any alignment, and must not overlap.

#include <array>
#include <cstddef>

namespace tensorcas::kernels {

inline constexpr std::size_t kMaxPlanes = 8;
using Planes = std::array<const std::byte*, kMaxPlanes>;

/// Writes plane k to `planes + k * count`.
void split_planes(const std::byte* elements, std::size_t count, std::size_t width,
                  std::byte* planes);

void join_planes(const Planes& planes, std::size_t count, std::size_t width, std::byte* elements);

}  // namespace tensorcas::kernels
