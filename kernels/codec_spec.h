#pragma once

// The constants of the open codecs, and every choice that their encoders make. docs/format.md
// describes the bytes. Each choice is a function of a few counts, in integers, and the reference,
// the SIMD code and the GPU's kernels all call the same one. That is why they write the same bytes.

#include <cstdint>

#include "kernels/inline.h"

namespace tensorcas::kernels {

/// What the codecs know about the elements of a chunk. It decides the size, never the result.
struct ElementLayout {
  std::uint8_t width = 1;          ///< In bytes: 1, 2, 4 or 8.
  std::uint8_t exponent_bits = 0;  ///< They follow the sign. Integers have none.

  TENSORCAS_INLINE constexpr std::uint32_t bits() const { return 8U * width; }
  TENSORCAS_INLINE constexpr std::uint32_t mantissa_bits() const {
    return bits() - 1 - exponent_bits;
  }
  TENSORCAS_INLINE constexpr bool is_valid() const {
    return (width == 1 || width == 2 || width == 4 || width == 8) && exponent_bits < bits() &&
           exponent_bits <= 11;
  }
  TENSORCAS_INLINE constexpr std::uint32_t exponent_of(std::uint64_t element) const {
    return static_cast<std::uint32_t>(element >> mantissa_bits()) & ((1U << exponent_bits) - 1);
  }
  /// How many bits of the top plane lie below the exponent.
  TENSORCAS_INLINE constexpr std::uint32_t bits_below_exponent() const {
    return exponent_bits >= 4 && exponent_bits < 8 ? 8U - exponent_bits : 0;
  }
};

/// Smaller chunks are stored raw.
inline constexpr std::uint32_t kSmallestCompressed = 128;

/// The most that a compressed chunk or plane may take. Saving less is not worth decoding.
TENSORCAS_INLINE constexpr std::uint32_t worthwhile_size(std::uint32_t raw) {
  return raw - raw / 32 - 1;
}

TENSORCAS_INLINE constexpr std::uint32_t bytes_for_bits(std::uint32_t bits) {
  return (bits + 7) / 8;
}

// Flags: one bit for each of some items.

/// The last three list some positions: of the ones, of the zeros, or of the flags that differ from
/// the one before. A zero precedes the first.
enum class FlagCoder : std::uint8_t { kRaw = 0, kOnes = 1, kZeros = 2, kToggles = 3 };

/// How many low bits of each gap are stored as they are. `listed` is 1 to `count`.
TENSORCAS_INLINE constexpr std::uint32_t gap_bits(std::uint32_t count, std::uint32_t listed) {
  std::uint32_t bits = 0;
  for (std::uint32_t mean = (count - listed) / listed; mean > 1; mean >>= 1) ++bits;
  return bits;
}

TENSORCAS_INLINE constexpr FlagCoder choose_flag_coder(std::uint32_t count, std::uint32_t ones,
                                                       std::uint32_t toggles) {
  FlagCoder coder = 2 * ones <= count ? FlagCoder::kOnes : FlagCoder::kZeros;
  std::uint32_t listed = coder == FlagCoder::kOnes ? ones : count - ones;
  if (2 * toggles < listed) {
    coder = FlagCoder::kToggles;
    listed = toggles;
  }
  if (4 * listed > count) return FlagCoder::kRaw;
  std::uint32_t most_bits = 32;
  if (listed > 0) {
    const std::uint32_t low = gap_bits(count, listed);
    most_bits += 48 + listed * (low + 1) + ((count - listed) >> low);
  }
  return most_bits < count ? coder : FlagCoder::kRaw;
}

// Planes: strings of bytes.

/// The open codecs write neither kZstd nor kSparse.
enum class PlaneCoder : std::uint8_t {
  kRaw = 0,
  kZstd = 1,
  kTiers = 2,
  kSparse = 3,
  kFilled = 4,
  kSplit = 5
};

/// The coder and the length that precede a stored plane.
inline constexpr std::uint32_t kPlaneHeaderSize = 5;
/// Smaller planes are stored raw.
inline constexpr std::uint32_t kSmallestCodedPlane = 16;
inline constexpr std::uint32_t kMostTiers = 32;
inline constexpr std::uint32_t kMostTierBits = 4;
/// A tier starts at one of the first kMostTiers ranks, so no later rank gets a code.
inline constexpr std::uint32_t kMostRanks = kMostTiers - 1 + (1U << kMostTierBits) - 1;

/// A plane is judged by the bytes at 1, 1 + step, 1 + 2 * step and so on. The step is odd, so that
/// they do not all fall in one column of a matrix.
TENSORCAS_INLINE constexpr std::uint32_t plane_sample_step(std::uint32_t count) {
  return count / 1024 | 1;
}

/// The most frequent values of a sample. Of two that are as frequent, the lower comes first.
struct Ranking {
  std::uint32_t samples = 0;
  std::uint32_t equal_pairs = 0;
  std::uint32_t ranks = 0;
  std::uint16_t counts[kMostRanks] = {};
  std::uint8_t symbols[kMostRanks] = {};

  /// In noise, one pair in 256 is equal.
  TENSORCAS_INLINE constexpr bool is_noise() const {
    return equal_pairs * 200 <= samples * (samples - 1) / 2;
  }
  TENSORCAS_INLINE constexpr bool has_fill() const { return 16U * counts[0] >= 13 * samples; }
};

/// Ranks `byte >> shift`, from how often the sample has each of the 256 bytes.
template <class Count>
TENSORCAS_INLINE constexpr Ranking rank_symbols(const Count* histogram, std::uint32_t shift) {
  Ranking ranking;
  for (std::uint32_t symbol = 0; symbol < 256U >> shift; ++symbol) {
    std::uint32_t count = 0;
    for (std::uint32_t low = 0; low < 1U << shift; ++low) count += histogram[symbol << shift | low];
    if (count == 0) continue;
    ranking.samples += count;
    ranking.equal_pairs += count * (count - 1) / 2;
    if (ranking.ranks == kMostRanks && ranking.counts[kMostRanks - 1] >= count) continue;
    std::uint32_t rank = ranking.ranks < kMostRanks ? ranking.ranks++ : kMostRanks - 1;
    for (; rank > 0 && ranking.counts[rank - 1] < count; --rank) {
      ranking.counts[rank] = ranking.counts[rank - 1];
      ranking.symbols[rank] = ranking.symbols[rank - 1];
    }
    ranking.counts[rank] = static_cast<std::uint16_t>(count);
    ranking.symbols[rank] = static_cast<std::uint8_t>(symbol);
  }
  return ranking;
}

/// A tiered code. The tables of the tiers lie end to end in `symbols`, and end with zeros where the
/// sample had too few values. A byte gets the first code that stands for it.
struct TierPlan {
  std::uint32_t low_bits = 0;  ///< So many bits of each byte are stored as they are.
  std::uint32_t tiers = 0;
  std::uint8_t bits[kMostTiers] = {};
  std::uint8_t symbols[kMostRanks] = {};
  /// The expected size in bits, times twice the size of the sample.
  std::uint64_t cost = 0;
};

/// The cheapest code for `count` bytes, whose sample without its `low_bits` has this ranking.
TENSORCAS_INLINE constexpr TierPlan plan_tiers(const Ranking& ranking, std::uint32_t count,
                                               std::uint32_t low_bits) {
  // The best way to code the symbols from each rank on: as raw bytes, or with a tier of some width.
  std::uint64_t cost[kMostRanks + 1] = {};
  std::uint8_t width[kMostRanks + 1] = {};
  std::uint32_t rest = ranking.samples;
  for (std::uint32_t rank = 0; rank < ranking.ranks; ++rank) rest -= ranking.counts[rank];
  for (std::uint32_t rank = ranking.ranks + 1; rank-- > 0;) {
    if (rank < ranking.ranks) rest += ranking.counts[rank];
    // Half a sample stands for the symbols that the sample missed.
    const std::uint64_t share = std::uint64_t{2 * rest + 1} * count;
    cost[rank] = 8 * share;
    if (rank == ranking.ranks || rank >= kMostTiers) continue;
    for (std::uint32_t bits = 1; bits <= kMostTierBits; ++bits) {
      const std::uint32_t next = rank + (1U << bits) - 1;
      const std::uint64_t total = bits * share + (std::uint64_t{16} << bits) * ranking.samples +
                                  cost[next < ranking.ranks ? next : ranking.ranks];
      if (total >= cost[rank]) continue;
      cost[rank] = total;
      width[rank] = static_cast<std::uint8_t>(bits);
    }
  }

  TierPlan plan;
  plan.low_bits = low_bits;
  plan.cost = cost[0] + std::uint64_t{2} * low_bits * ranking.samples * count;
  for (std::uint32_t rank = 0; rank < ranking.ranks && width[rank] > 0;) {
    plan.bits[plan.tiers++] = width[rank];
    const std::uint32_t next = rank + (1U << width[rank]) - 1;
    for (; rank < next && rank < ranking.ranks; ++rank) plan.symbols[rank] = ranking.symbols[rank];
  }
  return plan;
}

/// The code for a plane without a fill. It has no tiers if the plane should stay raw. `whole` is
/// the ranking with no shift, and `low_bits` are those that may be split off.
template <class Count>
TENSORCAS_INLINE constexpr TierPlan choose_tiers(const Count* histogram, const Ranking& whole,
                                                 std::uint32_t count, std::uint32_t low_bits) {
  if (whole.is_noise()) return {};
  const TierPlan plain = plan_tiers(whole, count, 0);
  if (low_bits == 0) return plain;
  const TierPlan split = plan_tiers(rank_symbols(histogram, low_bits), count, low_bits);
  return split.cost < plain.cost ? split : plain;
}

// Changes: a chunk as its difference from a base.

/// The layout, the pivot, the number of classes and the number of changed elements.
inline constexpr std::uint32_t kChangesHeaderSize = 9;
inline constexpr std::uint32_t kMostClasses = 6;
/// In a change's symbol, the bit that says that a float's sign has flipped.
inline constexpr std::uint32_t kFlipped = 0x80;

/// A training step moves all weights by about the same amount. Those whose exponent is the pivot
/// then move by about one unit in the last place, and each exponent below it adds a bit to that.
TENSORCAS_INLINE constexpr std::uint32_t expected_bits(ElementLayout layout, std::uint32_t pivot,
                                                       std::uint32_t exponent) {
  const std::uint32_t below = pivot > exponent ? pivot - exponent : 0;
  return below < layout.mantissa_bits() + 1 ? below : layout.mantissa_bits() + 1;
}

/// Each exponent above the pivot halves the chance that an element changes at all.
TENSORCAS_INLINE constexpr std::uint32_t class_of(std::uint32_t classes, std::uint32_t pivot,
                                                  std::uint32_t exponent) {
  const std::uint32_t above = exponent > pivot ? exponent - pivot : 0;
  return above < classes - 1 ? above : classes - 1;
}

/// The pivot is chosen from the changed elements number 0, step, 2 * step and so on.
TENSORCAS_INLINE constexpr std::uint32_t change_sample_step(std::uint32_t changed) {
  return changed / 128 | 1;
}
inline constexpr std::uint32_t kMostChangeSamples = 256;

/// The highest pivot that expects no more bits than the sample's differences have beyond their
/// first, or 0 if it predicts them no better than their mean does. The arrays have each sample's
/// exponent in the base, and the bit length of its difference.
TENSORCAS_INLINE constexpr std::uint32_t choose_pivot(ElementLayout layout, std::uint32_t samples,
                                                      const std::uint16_t* exponents,
                                                      const std::uint8_t* lengths) {
  if (samples == 0) return 0;
  std::uint32_t all_lengths = 0;
  for (std::uint32_t i = 0; i < samples; ++i) all_lengths += lengths[i];
  std::uint32_t pivot = 0;
  for (std::uint32_t bit = 1U << layout.exponent_bits >> 1; bit > 0; bit >>= 1) {
    std::uint32_t expected = samples;
    for (std::uint32_t i = 0; i < samples; ++i) {
      expected += expected_bits(layout, pivot | bit, exponents[i]);
    }
    if (expected <= all_lengths) pivot |= bit;
  }
  const std::uint32_t mean = (all_lengths + samples / 2) / samples;
  std::uint32_t missed_by_pivot = 0;
  std::uint32_t missed_by_mean = 0;
  for (std::uint32_t i = 0; i < samples; ++i) {
    const std::uint32_t length = lengths[i];
    const std::uint32_t expected = 1 + expected_bits(layout, pivot, exponents[i]);
    missed_by_pivot += length > expected ? length - expected : expected - length;
    missed_by_mean += length > mean ? length - mean : mean - length;
  }
  return missed_by_pivot < missed_by_mean ? pivot : 0;
}

/// A delta with one class is applied without looking at the elements that stay, which makes long
/// chains of sparse ones cheap.
TENSORCAS_INLINE constexpr std::uint32_t choose_classes(std::uint32_t count, std::uint32_t changed,
                                                        std::uint32_t pivot) {
  return pivot > 0 && changed > count / 32 && count - changed > count / 32 ? kMostClasses : 1;
}

}  // namespace tensorcas::kernels
