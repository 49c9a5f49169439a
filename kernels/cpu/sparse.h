#pragma once

// A plane that is nearly all one byte, as pairs: skip gaps[i] of that byte, then comes values[i].
// A gap of more than 255 is bridged by pairs whose value is the fill itself.

#include <cstddef>
#include <optional>
#include <span>

namespace tensorcas::kernels {

/// Returns the number of pairs, or nothing if there are more than `most`.
std::optional<std::size_t> find_exceptions(std::span<const std::byte> plane, std::byte fill,
                                           std::size_t most, std::byte* gaps, std::byte* values);

/// Returns false if the pairs run past the end of the plane.
bool apply_exceptions(std::byte fill, std::size_t pairs, const std::byte* gaps,
                      const std::byte* values, std::span<std::byte> plane);

}  // namespace tensorcas::kernels
