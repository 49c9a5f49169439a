#pragma once

// One tier of an entropy code that needs no variable-length reads, and so runs at SIMD speed.
//
// A tier gives every symbol a code of a few bits. The highest code is an escape: those symbols are
// left, in order, for the next tier. Bit j of all codes forms bit array j, of bit_array_size()
// bytes, lowest bit first.

#include <array>
#include <cstddef>
#include <cstdint>

namespace tensorcas::kernels {

struct Tier {
  static constexpr std::size_t kMaxBits = 4;

  std::size_t bits = 1;
  /// The symbol of each code below the escape, then zeros.
  alignas(16) std::array<std::uint8_t, 16> symbols{};

  std::size_t escape() const { return (std::size_t{1} << bits) - 1; }
};

constexpr std::size_t bit_array_size(std::size_t count) { return (count + 7) / 8; }

/// `escaped` may be read or written this far past its last symbol.
inline constexpr std::size_t kTierSlack = 64;

/// Returns how many symbols escaped. `escaped` may equal `symbols`.
std::size_t encode_tier(const Tier& tier, const std::byte* symbols, std::size_t count,
                        std::byte* codes, std::byte* escaped);

std::size_t count_escapes(const Tier& tier, const std::byte* codes, std::size_t count);

void decode_tier(const Tier& tier, const std::byte* codes, std::size_t count,
                 const std::byte* escaped, std::byte* symbols);

/// Writes the lowest `bits` bits of the symbols as bit arrays, and the rest of each to `high`.
void split_low_bits(const std::byte* symbols, std::size_t count, std::size_t bits,
                    std::byte* arrays, std::byte* high);
/// The reverse, for `symbols` that hold the rest.
void join_low_bits(const std::byte* arrays, std::size_t count, std::size_t bits,
                   std::byte* symbols);

}  // namespace tensorcas::kernels
