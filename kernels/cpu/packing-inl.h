// Packs the flagged items of a group of 64 together, and spreads them out again, for the kernels
// that Highway compiles for each target. Highway 1.0 cannot pack bytes, or spread anything.

#if defined(TENSORCAS_PACKING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORCAS_PACKING_INL_H
#undef TENSORCAS_PACKING_INL_H
#else
#define TENSORCAS_PACKING_INL_H
#endif

#include <algorithm>
#include <array>

#include "kernels/cpu/bit_string-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorcas::kernels::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3_DL

template <class Word>
constexpr std::size_t kItemsAtOnce = 64 / sizeof(Word);

template <class Word>
HWY_INLINE void pack_some(const std::uint8_t* from, std::uint64_t mask, std::uint8_t* packed) {
  __m512i items = _mm512_loadu_si512(from);
  if constexpr (sizeof(Word) == 1) items = _mm512_maskz_compress_epi8(mask, items);
  if constexpr (sizeof(Word) == 2) items = _mm512_maskz_compress_epi16(mask, items);
  if constexpr (sizeof(Word) == 4) items = _mm512_maskz_compress_epi32(mask, items);
  if constexpr (sizeof(Word) == 8) items = _mm512_maskz_compress_epi64(mask, items);
  _mm512_storeu_si512(packed, items);
}

template <class Word>
HWY_INLINE void spread_some(const std::uint8_t* from, std::uint64_t mask, std::uint8_t* to) {
  const __m512i packed = _mm512_loadu_si512(from);
  __m512i items = _mm512_loadu_si512(to);
  if constexpr (sizeof(Word) == 1) items = _mm512_mask_expand_epi8(items, mask, packed);
  if constexpr (sizeof(Word) == 2) items = _mm512_mask_expand_epi16(items, mask, packed);
  if constexpr (sizeof(Word) == 4) items = _mm512_mask_expand_epi32(items, mask, packed);
  if constexpr (sizeof(Word) == 8) items = _mm512_mask_expand_epi64(items, mask, packed);
  _mm512_storeu_si512(to, items);
}

#elif HWY_TARGET == HWY_SCALAR

template <class Word>
constexpr std::size_t kItemsAtOnce = 1;

template <class Word>
HWY_INLINE void pack_some(const std::uint8_t* from, std::uint64_t /*mask*/, std::uint8_t* packed) {
  store_word(load_word<Word>(from), packed);
}

template <class Word>
HWY_INLINE void spread_some(const std::uint8_t* from, std::uint64_t mask, std::uint8_t* to) {
  store_word(load_word<Word>(mask != 0 ? from : to), to);
}

#else

template <class Word>
constexpr std::size_t kItemsAtOnce = std::min<std::size_t>(8, 16 / sizeof(Word));

template <class Word>
using SomeItems = hn::FixedTag<std::uint8_t, kItemsAtOnce<Word> * sizeof(Word)>;

/// For each mask, the shuffle of bytes that packs or spreads its items. The top bit marks a byte
/// that gets nothing.
template <class Word, bool Packs>
alignas(16) constexpr auto kShuffles = [] {
  constexpr std::size_t kBytes = kItemsAtOnce<Word> * sizeof(Word);
  std::array<std::array<std::uint8_t, kBytes>, 1U << kItemsAtOnce<Word>> shuffles{};
  for (std::size_t mask = 0; mask < shuffles.size(); ++mask) {
    shuffles[mask].fill(0x80);
    for (std::size_t byte = 0, packed = 0; byte < kBytes; ++byte) {
      if ((mask >> byte / sizeof(Word) & 1) == 0) continue;
      shuffles[mask][Packs ? packed : byte] = Packs ? byte : packed;
      ++packed;
    }
  }
  return shuffles;
}();

template <class Word>
HWY_INLINE void pack_some(const std::uint8_t* from, std::uint64_t mask, std::uint8_t* packed) {
  const SomeItems<Word> d;
  const auto shuffle = hn::LoadU(d, kShuffles<Word, true>[mask].data());
  hn::StoreU(hn::TableLookupBytesOr0(hn::LoadU(d, from), shuffle), d, packed);
}

template <class Word>
HWY_INLINE void spread_some(const std::uint8_t* from, std::uint64_t mask, std::uint8_t* to) {
  const SomeItems<Word> d;
  const hn::RebindToSigned<decltype(d)> signed_d;
  const auto shuffle = hn::LoadU(d, kShuffles<Word, false>[mask].data());
  const auto spread = hn::TableLookupBytesOr0(hn::LoadU(d, from), shuffle);
  const auto items = hn::IfNegativeThenElse(hn::BitCast(signed_d, shuffle),
                                            hn::BitCast(signed_d, hn::LoadU(d, to)),
                                            hn::BitCast(signed_d, spread));
  hn::StoreU(hn::BitCast(d, items), d, to);
}

#endif

/// Copies the flagged items of `group` to `packed`, and returns their end. It may write 64 bytes
/// beyond that. `packed` may lie at or before `group` in the same memory.
template <class Word>
HWY_INLINE std::uint8_t* pack_group(const std::uint8_t* group, std::uint64_t flags,
                                    std::uint8_t* packed) {
  constexpr std::size_t kStep = kItemsAtOnce<Word>;
  HWY_UNROLL(8)
  for (std::size_t i = 0; i < kGroup; i += kStep) {
    const std::uint64_t mask = flags >> i & UINT64_MAX >> (64 - kStep);
    pack_some<Word>(group + i * sizeof(Word), mask, packed);
    packed += std::popcount(mask) * sizeof(Word);
  }
  return packed;
}

/// The reverse, which leaves the other items as they are. It may read 64 bytes beyond the end.
template <class Word>
HWY_INLINE const std::uint8_t* spread_group(const std::uint8_t* packed, std::uint64_t flags,
                                            std::uint8_t* group) {
  constexpr std::size_t kStep = kItemsAtOnce<Word>;
  HWY_UNROLL(8)
  for (std::size_t i = 0; i < kGroup; i += kStep) {
    const std::uint64_t mask = flags >> i & UINT64_MAX >> (64 - kStep);
    spread_some<Word>(packed, mask, group + i * sizeof(Word));
    packed += std::popcount(mask) * sizeof(Word);
  }
  return packed;
}

}  // namespace tensorcas::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
