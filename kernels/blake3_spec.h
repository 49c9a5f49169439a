#pragma once

// The constants of BLAKE3. What its specification calls a chunk is a leaf here, because tensorcas
// has chunks of its own.

#include <cstdint>

#include "kernels/inline.h"

namespace tensorcas::kernels {

inline constexpr std::uint32_t kBlockSize = 64;
inline constexpr std::uint32_t kLeafSize = 1024;

inline constexpr std::uint32_t kLeafStart = 1;
inline constexpr std::uint32_t kLeafEnd = 2;
inline constexpr std::uint32_t kParent = 4;
inline constexpr std::uint32_t kRoot = 8;
inline constexpr std::uint32_t kDeriveKeyContext = 32;
inline constexpr std::uint32_t kDeriveKeyMaterial = 64;

TENSORCAS_INLINE constexpr std::uint32_t initial_word(int index) {
  constexpr std::uint32_t kWords[8] = {0x6A09E667, 0xBB67AE85, 0x3C6EF372, 0xA54FF53A,
                                       0x510E527F, 0x9B05688C, 0x1F83D9AB, 0x5BE0CD19};
  return kWords[index];
}

constexpr int permuted(int position, int times) {
  constexpr int kPermutation[16] = {2, 6, 3, 10, 7, 0, 4, 13, 1, 11, 12, 5, 9, 14, 15, 8};
  return times == 0 ? position : permuted(kPermutation[position], times - 1);
}

/// Which word of the message a round reads at a position.
template <int Round, int Position>
inline constexpr int kMessageWord = permuted(Position, Round);

/// The arithmetic of blake3_compress.inc on one word at a time.
struct ScalarOps {
  using Word = std::uint32_t;

  static TENSORCAS_INLINE Word splat(std::uint32_t value) { return value; }
  static TENSORCAS_INLINE Word add(Word a, Word b) { return a + b; }
  static TENSORCAS_INLINE Word exclusive_or(Word a, Word b) { return a ^ b; }
  template <int Bits>
  static TENSORCAS_INLINE Word rotate_right(Word a) {
    return (a >> Bits) | (a << (32 - Bits));
  }
};

}  // namespace tensorcas::kernels
