#pragma once

// Byte planes. Each little-endian element is transformed, and byte k of every result forms plane k.
// `width` is 1, 2, 4 or 8. Buffers may have any alignment, and must not overlap.
//
// The element is rotated left by one bit, which moves a float's sign to the bottom and leaves its
// exponent alone in the top plane. In the plane deltas of format 1, the result is instead its
// integer difference from the base's element, zigzag-coded (0, -1, 1, -2... become 0, 1, 2, 3...).

#include <array>
#include <cstddef>

namespace tensorcas::kernels {

inline constexpr std::size_t kMaxPlanes = 8;
using Planes = std::array<const std::byte*, kMaxPlanes>;

/// Writes plane k to `planes + k * count`.
void split_planes(const std::byte* elements, std::size_t count, std::size_t width,
                  std::byte* planes);

/// `base` is null unless they are a plane delta's.
void join_planes(const Planes& planes, const std::byte* base, std::size_t count, std::size_t width,
                 std::byte* elements);

}  // namespace tensorcas::kernels
