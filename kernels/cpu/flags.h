#pragma once

// Flags are one bit for each of `count` items, in 64-bit words, lowest bit first. The bits that
// follow the last flag in its word are zero. docs/format.md describes how they are stored.

#include <cstddef>
#include <cstdint>
#include <span>

namespace tensorcas::kernels {

constexpr std::size_t flag_words(std::size_t count) { return (count + 63) / 64; }

/// Packed items and strings of bits may be read or written this far past their end.
inline constexpr std::size_t kPackedSlack = 64;

struct FlagCounts {
  std::uint32_t ones = 0;
  std::uint32_t toggles = 0;  ///< The flags that differ from the one before.
};

FlagCounts count_flags(const std::uint64_t* flags, std::size_t count);

/// A stored list of the positions of at least one flag.
struct FlagList {
  std::size_t listed = 0;
  /// Four bytes after it must be readable. In a stored list, those hold the length of `high`.
  std::span<const std::byte> low;
  std::span<const std::byte> high;
};

/// Writes the two bit arrays that list the `listed` ones, and returns the size of the second.
std::size_t list_flags(const std::uint64_t* flags, std::size_t count, std::size_t listed,
                       std::byte* low, std::byte* high);

/// Both return false if the list is malformed.
bool flags_from_list(const FlagList& list, std::size_t count, std::uint64_t* flags);
bool positions_from_list(const FlagList& list, std::size_t count, std::uint32_t* positions);

/// Sets the flag of each item that differs from that of `others`. Items have 1, 2, 4 or 8 bytes.
void flag_differences(const std::byte* items, const std::byte* others, std::size_t count,
                      std::size_t width, std::uint64_t* flags);
void flag_other_bytes(const std::byte* bytes, std::byte fill, std::size_t count,
                      std::uint64_t* flags);

/// Copies the items whose flag is set to `packed`, and returns their number.
std::size_t pack_flagged(const std::byte* items, const std::uint64_t* flags, std::size_t count,
                         std::size_t width, std::byte* packed);
/// The reverse, which leaves the other items as they are.
void spread_flagged(const std::byte* packed, const std::uint64_t* flags, std::size_t count,
                    std::size_t width, std::byte* items);

}  // namespace tensorcas::kernels
