// Strings of bits, and masks of 64 lanes, for the kernels that Highway compiles for each target.

#if defined(TENSORCAS_BIT_STRING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORCAS_BIT_STRING_INL_H
#undef TENSORCAS_BIT_STRING_INL_H
#else
#define TENSORCAS_BIT_STRING_INL_H
#endif

#include <hwy/highway.h>

#include <bit>
#include <cstdint>
#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace tensorcas::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// As many items as a word has flags.
constexpr std::size_t kGroup = 64;

template <class Word>
HWY_INLINE Word load_word(const void* words, std::size_t i = 0) {
  Word word;
  std::memcpy(&word, static_cast<const std::byte*>(words) + i * sizeof word, sizeof word);
  return word;
}

template <class Word>
HWY_INLINE void store_word(Word word, void* words, std::size_t i = 0) {
  std::memcpy(static_cast<std::byte*>(words) + i * sizeof word, &word, sizeof word);
}

/// Calls `function` with an unsigned integer of this width.
template <class Function>
HWY_INLINE auto with_word(std::size_t width, const Function& function) {
  if (width == 1) return function(std::uint8_t{});
  if (width == 2) return function(std::uint16_t{});
  if (width == 4) return function(std::uint32_t{});
  return function(std::uint64_t{});
}

/// A bit for each lane.
template <class D, class Mask>
HWY_INLINE std::uint64_t bits_of(D d, Mask mask) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  static_cast<void>(d);
  return mask.raw;
#else
  std::uint64_t bits = 0;
  hn::StoreMaskBits(d, mask, reinterpret_cast<std::uint8_t*>(&bits));
  return bits;
#endif
}

#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX2

HWY_INLINE std::uint64_t extract_bits(std::uint64_t value, std::uint64_t mask) {
  return _pext_u64(value, mask);
}
HWY_INLINE std::uint64_t deposit_bits(std::uint64_t value, std::uint64_t mask) {
  return _pdep_u64(value, mask);
}

#else

/// The value's bits where the mask has ones, moved together. Each turn takes one run of ones.
HWY_INLINE std::uint64_t extract_bits(std::uint64_t value, std::uint64_t mask) {
  std::uint64_t result = 0;
  for (int taken = 0; mask != 0;) {
    const int start = std::countr_zero(mask);
    const std::uint64_t carried = mask + (std::uint64_t{1} << start);
    result |= (value & mask & ~carried) >> (start - taken);
    taken += std::countr_zero(carried) - start;
    mask &= carried;
  }
  return result;
}

/// The reverse.
HWY_INLINE std::uint64_t deposit_bits(std::uint64_t value, std::uint64_t mask) {
  std::uint64_t result = 0;
  for (int taken = 0; mask != 0;) {
    const int start = std::countr_zero(mask);
    const std::uint64_t carried = mask + (std::uint64_t{1} << start);
    result |= value << (start - taken) & mask & ~carried;
    taken += std::countr_zero(carried) - start;
    mask &= carried;
  }
  return result;
}

#endif

/// Appends bits to a string. It writes up to 16 bytes past the end, and leaves zeros in the rest of
/// the last byte.
class BitWriter {
 public:
  BitWriter() = default;
  explicit BitWriter(void* string) : first_(static_cast<std::byte*>(string)), next_(first_) {}

  /// `bits` is at most 64, and the value has no more.
  HWY_INLINE void put(std::uint64_t value, unsigned bits) {
    const unsigned total = pending_bits_ + bits;
    pending_ |= value << pending_bits_;
    store_word(pending_, next_);
    next_ += total / 8;
    if (HWY_UNLIKELY(total >= 64)) {
      pending_ = value >> 1 >> (63 - pending_bits_);
      store_word(pending_, next_);
    } else {
      pending_ >>= total & 56;
    }
    pending_bits_ = total % 8;
  }
  HWY_INLINE void put_masked(std::uint64_t value, std::uint64_t mask) {
    put(extract_bits(value, mask), std::popcount(mask));
  }

  HWY_INLINE std::size_t size() const { return 8 * (next_ - first_) + pending_bits_; }
  /// Fills the last word of 64 bits with zeros.
  HWY_INLINE void pad() { store_word(pending_, next_); }

 private:
  std::byte* first_ = nullptr;
  std::byte* next_ = nullptr;
  std::uint64_t pending_ = 0;
  unsigned pending_bits_ = 0;
};

/// Takes the next bits of a string, and puts them where the mask has ones. It reads up to 9 bytes
/// from the one that has the bit number `at`.
HWY_INLINE std::uint64_t take_masked(const void* string, std::size_t& at, std::uint64_t mask) {
  const std::byte* first = static_cast<const std::byte*>(string) + at / 8;
  const unsigned bits = std::popcount(mask);
  std::uint64_t value = load_word<std::uint64_t>(first) >> at % 8;
  if (HWY_UNLIKELY(bits > 56))
    value |= std::to_integer<std::uint64_t>(first[8]) << 1 << (63 - at % 8);
  at += bits;
  return deposit_bits(value, mask);
}

#if HWY_TARGET == HWY_AVX3_DL

/// Each lane becomes the sum of those up to it. Lanes have 16 or 32 bits.
template <class Lane>
HWY_INLINE hn::Vec512<Lane> running_sums(hn::Vec512<Lane> lanes) {
  using V = hn::Vec512<Lane>;
  const __m512i zero = _mm512_setzero_si512();
  if constexpr (sizeof(Lane) == 2) lanes += V{_mm512_maskz_slli_epi64(0xFF, lanes.raw, 16)};
  lanes += V{_mm512_maskz_slli_epi64(0xFF, lanes.raw, 32)};
  // The last lane of each 64 bits, in all of them.
  const std::int64_t last = sizeof(Lane) == 2 ? 0x0706070607060706 : 0x0706050407060504;
  const std::int64_t next = last + 0x0808080808080808;
  const V own{_mm512_shuffle_epi8(lanes.raw, _mm512_set4_epi64(next, last, next, last))};
  V sums = own + V{_mm512_maskz_alignr_epi64(0xFF, own.raw, zero, 7)};
  sums += V{_mm512_maskz_alignr_epi64(0xFF, sums.raw, zero, 6)};
  sums += V{_mm512_maskz_alignr_epi64(0xFF, sums.raw, zero, 4)};
  return lanes - own + sums;
}

template <class Lane>
HWY_INLINE Lane last_lane(hn::Vec512<Lane> lanes) {
  const __m512i last = _mm512_maskz_alignr_epi32(1, lanes.raw, lanes.raw, 15);
  return hn::GetLane(hn::Vec512<std::uint32_t>{last}) >> (32 - 8 * sizeof(Lane));
}

/// So many bytes are read by fields_at(), from the one that has the bit number `at`.
constexpr std::size_t kFieldReach = 68;

/// Each lane gets the bits that start so many after `at`, which is at most 512 less its width.
template <class Lane>
HWY_INLINE hn::Vec512<Lane> fields_at(const std::byte* string, std::size_t at,
                                      hn::Vec512<Lane> offsets) {
  constexpr unsigned kBits = 8 * sizeof(Lane);
  offsets += hn::Set(hn::Full512<Lane>(), at % 8);
  const __m512i index = hn::ShiftRight<std::countr_zero(kBits)>(offsets).raw;
  const __m512i low = _mm512_loadu_si512(string + at / 8);
  const __m512i high = _mm512_loadu_si512(string + at / 8 + sizeof(Lane));
  if constexpr (kBits == 16) {
    return {_mm512_shrdv_epi16(_mm512_permutexvar_epi16(index, low),
                               _mm512_permutexvar_epi16(index, high), offsets.raw)};
  } else {
    return {_mm512_shrdv_epi32(_mm512_maskz_permutexvar_epi32(0xFFFF, index, low),
                               _mm512_maskz_permutexvar_epi32(0xFFFF, index, high), offsets.raw)};
  }
}

#endif

}  // namespace tensorcas::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
