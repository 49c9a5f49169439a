#include "kernels/cpu/flags.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "kernels/codec_spec.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/flags.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/packing-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorcas::kernels::HWY_NAMESPACE {

FlagCounts count_flags(const std::uint64_t* flags, std::size_t count) {
  FlagCounts counts;
  if (count == 0) return counts;
  std::uint64_t ones = std::popcount(flags[0]);
  std::uint64_t toggles = std::popcount(flags[0] ^ flags[0] << 1);
  for (std::size_t i = 1; i < flag_words(count); ++i) {
    ones += std::popcount(flags[i]);
    toggles += std::popcount(flags[i] ^ (flags[i] << 1 | flags[i - 1] >> 63));
  }
  counts = {static_cast<std::uint32_t>(ones), static_cast<std::uint32_t>(toggles)};
  // The zero after the last flag is no toggle.
  if (count % kGroup != 0) counts.toggles -= flags[count / kGroup] >> (count - 1) % kGroup & 1;
  return counts;
}

/// For each byte, the positions of its ones.
template <class Position>
alignas(32) constexpr auto kOnesOf = [] {
  std::array<std::array<Position, 8>, 256> table{};
  for (unsigned byte = 0; byte < 256; ++byte) {
    for (unsigned rest = byte, i = 0; rest != 0; rest &= rest - 1)
      table[byte][i++] = std::countr_zero(rest);
  }
  return table;
}();

/// Appends the positions of the ones, and may write 64 entries beyond them. A loop that ended with
/// the ones would be mispredicted for nearly every word.
template <class Position>
HWY_INLINE Position* append_positions(std::uint64_t word, Position first, Position* positions) {
#if HWY_TARGET == HWY_AVX3_DL
  const hn::Full512<Position> d;
  const hn::Rebind<std::uint8_t, decltype(d)> narrow;
  static constexpr auto kLanes = [] {
    std::array<std::uint8_t, kGroup> lanes{};
    std::iota(lanes.begin(), lanes.end(), 0);
    return lanes;
  }();
  HWY_ALIGN std::uint8_t ones[kGroup];
  const std::size_t count = pack_group<std::uint8_t>(kLanes.data(), word, ones) - ones;
  std::size_t i = 0;
  do {
    hn::StoreU(hn::PromoteTo(d, hn::LoadU(narrow, ones + i)) + hn::Set(d, first), d, positions + i);
    i += hn::Lanes(d);
  } while (i < count);
  return positions + count;
#else
  const hn::CappedTag<Position, 8> d;
  auto offset = hn::Set(d, first);
  HWY_UNROLL(8)
  for (std::size_t bit = 0; bit < kGroup; bit += 8, offset = hn::Add(offset, hn::Set(d, 8))) {
    const auto byte = static_cast<std::uint8_t>(word >> bit);
    for (std::size_t i = 0; i < 8; i += hn::Lanes(d))
      hn::StoreU(hn::Add(hn::Load(d, &kOnesOf<Position>[byte][i]), offset), d, positions + i);
    positions += std::popcount(byte);
  }
  return positions;
#endif
}

/// A word holds four numbers of 16 bits. Multiplying it by this gives their running sums.
constexpr std::uint64_t kFourOnes = 0x0001000100010001;

/// Writes the two bit arrays of a list.
class GapWriter {
 public:
  GapWriter(std::uint32_t low_bits, std::byte* low, std::byte* high)
      : low_bits_(low_bits), low_mask_((1U << low_bits) - 1), lows_(low), highs_(high) {}

  HWY_INLINE void put(std::uint32_t gap) {
    lows_.put(gap & low_mask_, low_bits_);
    std::uint32_t zeros = gap >> low_bits_;
    for (; zeros >= 64; zeros -= 64) highs_.put(0, 64);
    highs_.put(std::uint64_t{1} << zeros, zeros + 1);
  }

  /// The gaps before eight positions, which follow another. It does nothing, and returns false,
  /// unless their bits fit into a word.
  HWY_INLINE bool put_eight(const std::uint16_t* positions) {
    const auto gaps_at = [&](int i) HWY_ATTR {
      return load_word<std::uint64_t>(positions + i) - load_word<std::uint64_t>(positions + i - 1) -
             kFourOnes;
    };
    const std::uint64_t first = gaps_at(0);
    const std::uint64_t second = gaps_at(4);
    const std::uint64_t masks = low_mask_ * kFourOnes;
    const std::uint64_t first_ends = (((first & ~masks) >> low_bits_) + kFourOnes) * kFourOnes;
    const std::uint64_t ends =
        (((second & ~masks) >> low_bits_) + kFourOnes + (first_ends >> 48)) * kFourOnes;
    if (low_bits_ > 7 || ends >> 48 > 56) return false;
    std::uint64_t ones = 0;
    for (int shift = 0; shift < 64; shift += 16) {
      ones |= std::uint64_t{1} << (first_ends >> shift & 63);
      ones |= std::uint64_t{1} << (ends >> shift & 63);
    }
    lows_.put(extract_bits(first, masks) | extract_bits(second, masks) << 4 * low_bits_,
              8 * low_bits_);
    highs_.put(ones >> 1, ends >> 48);
    return true;
  }

  std::size_t high_size() const { return bytes_for_bits(highs_.size()); }

 private:
  std::uint32_t low_bits_;
  std::uint32_t low_mask_;
  BitWriter lows_;
  BitWriter highs_;
};

std::size_t list_flags(const std::uint64_t* flags, std::size_t count, std::size_t listed,
                       std::byte* low, std::byte* high) {
  constexpr std::size_t kWordsInAWindow = 256;
  GapWriter gaps(gap_bits(count, listed), low, high);
  std::array<std::uint16_t, (kWordsInAWindow + 1) * kGroup> positions;  // From the window's start.
  std::uint32_t next = 0;
  for (std::size_t first = 0; first < flag_words(count); first += kWordsInAWindow) {
    std::uint16_t* end = positions.data();
    for (std::size_t i = 0; i < std::min(kWordsInAWindow, flag_words(count) - first); ++i)
      end = append_positions<std::uint16_t>(flags[first + i], i * kGroup, end);
    for (const std::uint16_t* at = positions.data(); at < end;) {
      gaps.put(first * kGroup + *at++ - next);
      while (end - at >= 8 && gaps.put_eight(at)) at += 8;
      next = first * kGroup + at[-1] + 1;
    }
  }
  return gaps.high_size();
}

#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_AVX3_DL

// These two are for vectors of four or eight lanes of 32 bits.

template <class D, class V>
HWY_INLINE V running_sums(D d, V lanes) {
  lanes += hn::ShiftLeftLanes<1>(d, lanes);
  lanes += hn::ShiftLeftLanes<2>(d, lanes);
  if constexpr (hn::MaxLanes(D()) == 8)
    lanes += hn::ConcatLowerLower(d, hn::Broadcast<3>(lanes), hn::Zero(d));
  return lanes;
}

template <class D, class V>
HWY_INLINE V last_in_every_lane(D d, V lanes) {
  lanes = hn::Broadcast<3>(lanes);
  if constexpr (hn::MaxLanes(D()) == 8) lanes = hn::ConcatUpperUpper(d, lanes, lanes);
  return lanes;
}

#endif

/// Calls `take` with the listed positions, some at a time.
template <class Take>
HWY_INLINE bool for_some_listed(const FlagList list, std::size_t count, const Take& take) {
  const std::uint32_t low_bits = gap_bits(count, list.listed);
  const std::uint32_t low_mask = (1U << low_bits) - 1;
  // Beyond this, an entry would lie past the end. Up to it, no sum overflows.
  const std::size_t high_size =
      std::min(list.high.size(), (list.listed + (count >> low_bits)) / 8 + 1);
  constexpr std::size_t kWordsAtATime = 32;
  std::array<std::uint32_t, (kWordsAtATime + 1) * kGroup> positions;
  std::uint32_t done = 0;
  // An entry's position is this, plus that of its one shifted left by the low bits.
  std::uint32_t offset = low_mask;
  for (std::size_t first = 0; done < list.listed;) {
    if (first >= high_size) return false;
    std::uint32_t* end = positions.data();
    for (std::size_t i = 0; i < kWordsAtATime && first < high_size; ++i, first += 8) {
      std::uint64_t word = 0;
      if (first + 8 <= high_size) {
        word = load_word<std::uint64_t>(&list.high[first]);
      } else {
        std::memcpy(&word, &list.high[first], high_size - first);
      }
      end = append_positions<std::uint32_t>(word, 8 * first, end);
    }
    const std::size_t found = std::min<std::size_t>(end - positions.data(), list.listed - done);
    std::size_t i = 0;
    std::size_t low_at = std::size_t{done} * low_bits;
#if HWY_TARGET == HWY_AVX3_DL
    const hn::Full512<std::uint32_t> d;
    const auto starts = hn::Iota(d, 0) * hn::Set(d, low_bits);
    for (; i + 16 <= found && low_at / 8 + kFieldReach <= list.low.size();
         i += 16, low_at += 16 * low_bits) {
      const auto masks = hn::Set(d, low_mask);
      const auto sums = running_sums((fields_at(list.low.data(), low_at, starts) & masks) - masks);
      const auto ones = hn::ShiftLeftSame(hn::LoadU(d, &positions[i]), static_cast<int>(low_bits));
      hn::StoreU(ones + sums + hn::Set(d, offset), d, &positions[i]);
      offset += last_lane(sums);
    }
#elif HWY_TARGET != HWY_SCALAR
    // A vector's fields lie in 16 bytes, and each lane gets four of those that hold its own.
    const hn::CappedTag<std::uint32_t, 8> d;
    const hn::Repartition<std::uint8_t, decltype(d)> bytes;
    const auto masks = hn::Set(d, low_mask);
    const auto starts = hn::Iota(d, 0) * hn::Set(d, low_bits);
    const auto picks = hn::ShiftRight<3>(starts) * hn::Set(d, 0x01010101) + hn::Set(d, 0x03020100);
    auto offsets = hn::Set(d, offset);
    for (; i + hn::Lanes(d) <= found && low_bits <= 14 && low_at / 8 + 12 <= list.low.size();
         i += hn::Lanes(d), low_at += hn::Lanes(d) * low_bits) {
      const auto some =
          hn::LoadDup128(bytes, reinterpret_cast<const std::uint8_t*>(&list.low[low_at / 8]));
      const auto fields = hn::TableLookupBytes(hn::BitCast(d, some), picks) >>
                          ((starts & hn::Set(d, 7)) + hn::Set(d, low_at % 8));
      const auto sums = running_sums(d, (fields & masks) - masks);
      const auto ones = hn::ShiftLeftSame(hn::LoadU(d, &positions[i]), static_cast<int>(low_bits));
      hn::StoreU(ones + sums + offsets, d, &positions[i]);
      offsets += last_in_every_lane(d, sums);
    }
    offset = hn::GetLane(offsets);
#endif
    for (; i < found; ++i, low_at += low_bits) {
      offset += (load_word<std::uint32_t>(list.low.data() + low_at / 8) >> low_at % 8 & low_mask) -
                low_mask;
      positions[i] = offset + (positions[i] << low_bits);
    }
    if (found > 0 && positions[found - 1] >= count) return false;  // They only rise.
    take(std::span(positions).first(found));
    done += found;
  }
  return true;
}

bool flags_from_list(const FlagList& list, std::size_t count, std::uint64_t* flags) {
  std::fill_n(flags, flag_words(count), 0);
  return for_some_listed(list, count, [flags](std::span<const std::uint32_t> some) HWY_ATTR {
    // Four far apart at a time, since each has to wait for the last store to its word.
    const std::size_t quarter = some.size() / 4;
    const auto set = [&](std::size_t i) HWY_ATTR {
      flags[some[i] / kGroup] |= std::uint64_t{1} << some[i] % kGroup;
    };
    for (std::size_t i = 0; i < quarter; ++i) {
      for (std::size_t k = 0; k < 4; ++k) set(k * quarter + i);
    }
    for (std::size_t i = 4 * quarter; i < some.size(); ++i) set(i);
  });
}

bool positions_from_list(const FlagList& list, std::size_t count, std::uint32_t* positions) {
  return for_some_listed(list, count, [&](std::span<const std::uint32_t> some) HWY_ATTR {
    positions = std::copy(some.begin(), some.end(), positions);
  });
}

/// The items are compared with `others`, which goes round and round if `Repeats`.
template <class Word, bool Repeats>
void flag_unequal(const std::byte* items, const std::byte* others, std::size_t count,
                  std::uint64_t* flags) {
  const hn::CappedTag<Word, kGroup> d;
  const auto load = [&](const std::byte* from, std::size_t i) HWY_ATTR {
    const hn::Repartition<std::uint8_t, decltype(d)> bytes;
#if HWY_TARGET == HWY_SCALAR
    static_cast<void>(bytes);
    return hn::Set(d, load_word<Word>(from, i));
#else
    return hn::BitCast(
        d, hn::LoadU(bytes, reinterpret_cast<const std::uint8_t*>(from) + i * sizeof(Word)));
#endif
  };
  for (std::size_t first = 0; first < count; first += kGroup) {
    const std::size_t other = Repeats ? 0 : first;
    std::uint64_t word = 0;
    if (first + kGroup <= count) {
      HWY_UNROLL(8)
      for (std::size_t i = 0; i < kGroup; i += hn::Lanes(d)) {
        word |= bits_of(d, hn::Ne(load(items, first + i), load(others, other + i))) << i;
      }
    } else {
      for (std::size_t i = 0; first + i < count; ++i) {
        const bool differs =
            load_word<Word>(items, first + i) != load_word<Word>(others, other + i);
        word |= std::uint64_t{differs} << i;
      }
    }
    flags[first / kGroup] = word;
  }
}

void flag_differences(const std::byte* items, const std::byte* others, std::size_t count,
                      std::size_t width, std::uint64_t* flags) {
  with_word(width,
            [&]<class Word>(Word) { flag_unequal<Word, false>(items, others, count, flags); });
}

void flag_other_bytes(const std::byte* bytes, std::byte fill, std::size_t count,
                      std::uint64_t* flags) {
  std::array<std::byte, kGroup> fills;
  fills.fill(fill);
  flag_unequal<std::uint8_t, true>(bytes, fills.data(), count, flags);
}

/// Up to so many items of a group are quicker to pack one by one, without AVX-512's instructions.
constexpr int kFew = HWY_TARGET == HWY_AVX3_DL ? -1 : 3;

template <class Word>
HWY_INLINE std::uint8_t* pack_few(const std::uint8_t* group, std::uint64_t flags,
                                  std::uint8_t* packed) {
  std::uint8_t* const end = packed + std::popcount(flags) * sizeof(Word);
  for (int i = 0; i < kFew; ++i, flags &= flags - 1)
    store_word(load_word<Word>(group, std::countr_zero(flags) % kGroup), packed, i);
  return end;
}

/// Moves the flagged items to their packed places, or back. Returns their number.
template <class Word, bool Packs>
std::size_t move_flagged(const std::byte* source, const std::uint64_t* flags, std::size_t count,
                         std::byte* target) {
  constexpr std::size_t kGroupSize = kGroup * sizeof(Word);
  const auto* from = reinterpret_cast<const std::uint8_t*>(source);
  auto* to = reinterpret_cast<std::uint8_t*>(target);
  for (const std::uint64_t word : std::span(flags, count / kGroup)) {
    if (word == UINT64_MAX) {
      std::memcpy(to, from, kGroupSize);
      from += kGroupSize;
      to += kGroupSize;
    } else if constexpr (Packs) {
      to = std::popcount(word) <= kFew ? pack_few<Word>(from, word, to)
                                       : pack_group<Word>(from, word, to);
      from += kGroupSize;
    } else {
      from = spread_group<Word>(from, word, to);
      to += kGroupSize;
    }
  }
  std::size_t rest = 0;
  for (std::uint64_t word = count % kGroup != 0 ? flags[count / kGroup] : 0; word != 0;
       word &= word - 1, ++rest) {
    const std::size_t i = std::countr_zero(word);
    store_word(load_word<Word>(from, Packs ? i : rest), to, Packs ? rest : i);
  }
  const std::ptrdiff_t moved = Packs ? reinterpret_cast<std::byte*>(to) - target
                                     : reinterpret_cast<const std::byte*>(from) - source;
  return moved / sizeof(Word) + rest;
}

std::size_t pack_flagged(const std::byte* items, const std::uint64_t* flags, std::size_t count,
                         std::size_t width, std::byte* packed) {
  return with_word(width, [&]<class Word>(Word) {
    return move_flagged<Word, true>(items, flags, count, packed);
  });
}

void spread_flagged(const std::byte* packed, const std::uint64_t* flags, std::size_t count,
                    std::size_t width, std::byte* items) {
  with_word(width,
            [&]<class Word>(Word) { move_flagged<Word, false>(packed, flags, count, items); });
}

}  // namespace tensorcas::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorcas::kernels {

HWY_EXPORT(count_flags);
HWY_EXPORT(list_flags);
HWY_EXPORT(flags_from_list);
HWY_EXPORT(positions_from_list);
HWY_EXPORT(flag_differences);
HWY_EXPORT(flag_other_bytes);
HWY_EXPORT(pack_flagged);
HWY_EXPORT(spread_flagged);

FlagCounts count_flags(const std::uint64_t* flags, std::size_t count) {
  return HWY_DYNAMIC_DISPATCH(count_flags)(flags, count);
}

std::size_t list_flags(const std::uint64_t* flags, std::size_t count, std::size_t listed,
                       std::byte* low, std::byte* high) {
  return HWY_DYNAMIC_DISPATCH(list_flags)(flags, count, listed, low, high);
}

bool flags_from_list(const FlagList& list, std::size_t count, std::uint64_t* flags) {
  return HWY_DYNAMIC_DISPATCH(flags_from_list)(list, count, flags);
}

bool positions_from_list(const FlagList& list, std::size_t count, std::uint32_t* positions) {
  return HWY_DYNAMIC_DISPATCH(positions_from_list)(list, count, positions);
}

void flag_differences(const std::byte* items, const std::byte* others, std::size_t count,
                      std::size_t width, std::uint64_t* flags) {
  HWY_DYNAMIC_DISPATCH(flag_differences)(items, others, count, width, flags);
}

void flag_other_bytes(const std::byte* bytes, std::byte fill, std::size_t count,
                      std::uint64_t* flags) {
  HWY_DYNAMIC_DISPATCH(flag_other_bytes)(bytes, fill, count, flags);
}

std::size_t pack_flagged(const std::byte* items, const std::uint64_t* flags, std::size_t count,
                         std::size_t width, std::byte* packed) {
  return HWY_DYNAMIC_DISPATCH(pack_flagged)(items, flags, count, width, packed);
}

void spread_flagged(const std::byte* packed, const std::uint64_t* flags, std::size_t count,
                    std::size_t width, std::byte* items) {
  HWY_DYNAMIC_DISPATCH(spread_flagged)(packed, flags, count, width, items);
}

}  // namespace tensorcas::kernels
#endif
