#include "kernels/cpu/flags.h"

#include <algorithm>
#include <array>

#include "kernels/codec_spec.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/flags.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/bit_string-inl.h"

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

/// Appends the positions of the ones, and may write 64 entries beyond them. A loop that ended with
/// the ones would be mispredicted for nearly every word.
HWY_INLINE std::uint32_t* append_positions(std::uint64_t word, std::uint32_t first,
                                           std::uint32_t* positions) {
  std::uint32_t* const end = positions + std::popcount(word);
#if HWY_TARGET == HWY_AVX3_DL
  constexpr std::int64_t kEight = 0x0808080808080808;
  constexpr std::int64_t kFirst = 0x0706050403020100;
  const __m512i lanes = _mm512_set_epi64(
      kFirst + 7 * kEight, kFirst + 6 * kEight, kFirst + 5 * kEight, kFirst + 4 * kEight,
      kFirst + 3 * kEight, kFirst + 2 * kEight, kFirst + kEight, kFirst);
  hn::Vec512<std::uint8_t> packed{_mm512_maskz_compress_epi8(word, lanes)};
  const hn::Full512<std::uint32_t> d;
  do {
    hn::StoreU(hn::Add(hn::PromoteTo(d, hn::LowerHalf(hn::LowerHalf(packed))), hn::Set(d, first)),
               d, positions);
    packed.raw = _mm512_maskz_alignr_epi32(0x0FFF, packed.raw, packed.raw, 4);
    positions += 16;
  } while (positions < end);
#else
  do {
    for (int i = 0; i < 4; ++i, word &= word - 1) *positions++ = first + std::countr_zero(word);
  } while (positions < end);
#endif
  return end;
}

/// So many words of flags are turned into positions at a time.
constexpr std::size_t kWordsAtATime = 32;
using SomePositions = std::array<std::uint32_t, (kWordsAtATime + 1) * kGroup>;

std::size_t list_flags(const std::uint64_t* flags, std::size_t count, std::size_t listed,
                       std::byte* low, std::byte* high) {
  const std::uint32_t low_bits = gap_bits(count, listed);
  const std::uint32_t low_mask = (1U << low_bits) - 1;
  BitWriter lows(low);
  BitWriter highs(high);
  std::uint32_t next = 0;
  SomePositions positions;
  for (std::size_t first = 0; first < flag_words(count); first += kWordsAtATime) {
    std::uint32_t* end = positions.data();
    for (std::size_t i = first; i < std::min(first + kWordsAtATime, flag_words(count)); ++i) {
      end = append_positions(flags[i], i * kGroup, end);
    }
    const std::uint32_t* at = positions.data();
    // Three at once, if their bits fit into a word.
    const auto put_three = [&]() HWY_ATTR {
      const std::uint32_t a = at[0] - next;
      const std::uint32_t b = at[1] - at[0] - 1;
      const std::uint32_t c = at[2] - at[1] - 1;
      const std::uint32_t one = a >> low_bits;
      const std::uint32_t two = one + 1 + (b >> low_bits);
      const std::uint32_t three = two + 1 + (c >> low_bits);
      if (three >= 64) return false;
      lows.put((a & low_mask) | ((b & low_mask) | std::uint64_t{c & low_mask} << low_bits)
                                    << low_bits,
               3 * low_bits);
      highs.put(std::uint64_t{1} << one | std::uint64_t{1} << two | std::uint64_t{1} << three,
                three + 1);
      return true;
    };
    for (; at < end; next = at[-1] + 1) {
      if (end - at >= 3 && put_three()) {
        at += 3;
        continue;
      }
      const std::uint32_t gap = *at++ - next;
      lows.put(gap & low_mask, low_bits);
      std::uint32_t zeros = gap >> low_bits;
      for (; zeros >= 64; zeros -= 64) highs.put(0, 64);
      highs.put(std::uint64_t{1} << zeros, zeros + 1);
    }
  }
  return bytes_for_bits(highs.size());
}

/// Calls `take` with the listed positions, some at a time.
template <class Take>
HWY_INLINE bool for_some_listed(const FlagList list, std::size_t count, const Take& take) {
  const std::uint32_t low_bits = gap_bits(count, list.listed);
  const std::uint32_t low_mask = (1U << low_bits) - 1;
  // Beyond this, an entry would lie past the end. Up to it, no sum overflows.
  const std::size_t high_size =
      std::min(list.high.size(), (list.listed + (count >> low_bits)) / 8 + 1);
  SomePositions positions;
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
      end = append_positions(word, 8 * first, end);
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

#if HWY_TARGET == HWY_AVX3_DL

// Highway 1.0 cannot pack bytes, or spread anything.

template <class Word>
HWY_INLINE __m512i pack_vector(std::uint64_t mask, __m512i items) {
  if constexpr (sizeof(Word) == 1) return _mm512_maskz_compress_epi8(mask, items);
  if constexpr (sizeof(Word) == 2) return _mm512_maskz_compress_epi16(mask, items);
  if constexpr (sizeof(Word) == 4) return _mm512_maskz_compress_epi32(mask, items);
  return _mm512_maskz_compress_epi64(mask, items);
}

template <class Word>
HWY_INLINE __m512i spread_vector(__m512i items, std::uint64_t mask, __m512i packed) {
  if constexpr (sizeof(Word) == 1) return _mm512_mask_expand_epi8(items, mask, packed);
  if constexpr (sizeof(Word) == 2) return _mm512_mask_expand_epi16(items, mask, packed);
  if constexpr (sizeof(Word) == 4) return _mm512_mask_expand_epi32(items, mask, packed);
  return _mm512_mask_expand_epi64(items, mask, packed);
}

#endif

/// Moves the flagged items to their packed places, or back. Returns their number.
template <class Word, bool Packs>
std::size_t move_flagged(const std::byte* from, const std::uint64_t* flags, std::size_t count,
                         std::byte* to) {
  constexpr std::size_t kWidth = sizeof(Word);
  std::size_t moved = 0;
  std::size_t first = 0;
#if HWY_TARGET == HWY_AVX3_DL
  constexpr std::size_t kLanes = 64 / kWidth;
  using Mask = hwy::UnsignedFromSize<kLanes / 8>;
  for (; first < count / kGroup * kGroup; first += kLanes) {
    const auto mask = load_word<Mask>(flags, first / kLanes);
    const __m512i source = _mm512_loadu_si512(from + (Packs ? first : moved) * kWidth);
    std::byte* target = to + (Packs ? moved : first) * kWidth;
    _mm512_storeu_si512(target,
                        Packs ? pack_vector<Word>(mask, source)
                              : spread_vector<Word>(_mm512_loadu_si512(target), mask, source));
    moved += std::popcount(mask);
  }
#endif
  for (; first < count; first += kGroup) {
    std::uint64_t word = flags[first / kGroup];
    if (word == UINT64_MAX) {
      std::memcpy(to + (Packs ? moved : first) * kWidth, from + (Packs ? first : moved) * kWidth,
                  kGroup * kWidth);
      moved += kGroup;
      continue;
    }
    for (; word != 0; word &= word - 1, ++moved) {
      const std::size_t i = first + std::countr_zero(word);
      store_word(load_word<Word>(from, Packs ? i : moved), to, Packs ? moved : i);
    }
  }
  return moved;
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
