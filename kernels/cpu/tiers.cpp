// SIMD handles groups of 64 symbols. Plain loops finish each job, and do
// all of it on the scalar target.

#include "kernels/cpu/tiers.h"

#include <algorithm>
#include <bit>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/tiers.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tensorcas::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Byte = std::uint8_t;

constexpr std::size_t kGroup = 64;

/// The bit arrays of one tier.
template <class B>
struct Codes {
  B* first;
  std::size_t bits;
  std::size_t array_size;

  B* at(std::size_t bit, std::size_t symbol) const { return first + bit * array_size + symbol / 8; }

  std::size_t code(std::size_t symbol) const {
    std::size_t code = 0;
    for (std::size_t bit = 0; bit < bits; ++bit)
      code |= (*at(bit, symbol) >> symbol % 8 & 1U) << bit;
    return code;
  }

  /// The symbols must be set in order.
  void set(std::size_t symbol, std::size_t code) const {
    for (std::size_t bit = 0; bit < bits; ++bit) {
      if (symbol % 8 == 0) *at(bit, symbol) = 0;
      *at(bit, symbol) |= (code >> bit & 1) << symbol % 8;
    }
  }

  HWY_INLINE std::uint64_t escapes_of_group(std::size_t symbol) const {
    std::uint64_t all = ~std::uint64_t{0};
    for (std::size_t bit = 0; bit < bits; ++bit) {
      std::uint64_t word;
      std::memcpy(&word, at(bit, symbol), sizeof word);
      all &= word;
    }
    return all;
  }
};

#if HWY_TARGET == HWY_AVX3_DL

// Highway 1.0 does not offer these instructions for bytes.

/// Appends the symbols of a group whose bits are set to `packed`, and returns its new end.
HWY_INLINE Byte* pack_group(const Byte* group, std::uint64_t mask, Byte* packed) {
  _mm512_storeu_si512(packed, _mm512_maskz_compress_epi8(mask, _mm512_loadu_si512(group)));
  return packed + std::popcount(mask);
}

/// The reverse, into a group that has zeros in those places.
HWY_INLINE const Byte* spread_group(const Byte* packed, std::uint64_t mask, Byte* group) {
  _mm512_storeu_si512(
      group, _mm512_mask_expand_epi8(_mm512_loadu_si512(group), mask, _mm512_loadu_si512(packed)));
  return packed + std::popcount(mask);
}

#elif HWY_TARGET != HWY_SCALAR

/// For each mask of eight lanes, the shuffle that packs its lanes together, or spreads them out.
template <bool Pack>
constexpr auto kShuffles = [] {
  std::array<std::array<Byte, 8>, 256> shuffles{};
  for (unsigned mask = 0; mask < 256; ++mask) {
    shuffles[mask].fill(0x80);
    for (Byte lane = 0, packed = 0; lane < 8; ++lane) {
      if ((mask >> lane & 1) == 0) continue;
      shuffles[mask][Pack ? packed : lane] = Pack ? lane : packed;
      ++packed;
    }
  }
  return shuffles;
}();

template <bool Pack>
HWY_INLINE auto shuffle_eight(const Byte* from, Byte mask) {
  const hn::Full64<Byte> eight;
  return hn::TableLookupBytesOr0(hn::LoadU(eight, from),
                                 hn::LoadU(eight, kShuffles<Pack>[mask].data()));
}

HWY_INLINE Byte* pack_group(const Byte* group, std::uint64_t mask, Byte* packed) {
  for (std::size_t i = 0; i < kGroup; i += 8) {
    const auto eight = static_cast<Byte>(mask >> i);
    hn::StoreU(shuffle_eight<true>(group + i, eight), hn::Full64<Byte>(), packed);
    packed += std::popcount(eight);
  }
  return packed;
}

HWY_INLINE const Byte* spread_group(const Byte* packed, std::uint64_t mask, Byte* group) {
  const hn::Full64<Byte> d;
  for (std::size_t i = 0; i < kGroup; i += 8) {
    const auto eight = static_cast<Byte>(mask >> i);
    hn::StoreU(hn::Or(hn::LoadU(d, group + i), shuffle_eight<false>(packed, eight)), d, group + i);
    packed += std::popcount(eight);
  }
  return packed;
}

#endif
#if HWY_TARGET != HWY_SCALAR

template <std::size_t Bits>
Byte* encode_groups(const Tier tier, const Byte* symbols, std::size_t count, Codes<Byte> codes,
                    Byte* escaped) {
  constexpr Byte kEscape = (1 << Bits) - 1;
  const hn::CappedTag<Byte, kGroup> d;
  codes.bits = Bits;
  for (std::size_t group = 0; group < count; group += kGroup) {
    for (std::size_t i = group; i < group + kGroup; i += hn::Lanes(d)) {
      const auto values = hn::LoadU(d, symbols + i);
      auto code = hn::Set(d, kEscape);
      for (Byte k = kEscape; k-- > 0;) {
        code = hn::IfThenElse(hn::Eq(values, hn::Set(d, tier.symbols[k])), hn::Set(d, k), code);
      }
      for (std::size_t bit = 0; bit < Bits; ++bit) {
        hn::StoreMaskBits(d, hn::TestBit(code, hn::Set(d, Byte(1 << bit))), codes.at(bit, i));
      }
    }
    escaped = pack_group(symbols + group, codes.escapes_of_group(group), escaped);
  }
  return escaped;
}

template <std::size_t Bits>
const Byte* decode_groups(const Tier& tier, Codes<const Byte> codes, std::size_t count,
                          const Byte* escaped, Byte* symbols) {
  const hn::CappedTag<Byte, kGroup> d;
  const auto table = hn::LoadDup128(d, tier.symbols.data());
  codes.bits = Bits;
  for (std::size_t group = 0; group < count; group += kGroup) {
    for (std::size_t i = group; i < group + kGroup; i += hn::Lanes(d)) {
      auto code = hn::Zero(d);
      for (std::size_t bit = 0; bit < Bits; ++bit) {
        const auto is_set = hn::LoadMaskBits(d, codes.at(bit, i));
        code = hn::Or(code, hn::IfThenElseZero(is_set, hn::Set(d, Byte(1 << bit))));
      }
      hn::StoreU(hn::TableLookupBytes(table, code), d, symbols + i);
    }
    escaped = spread_group(escaped, codes.escapes_of_group(group), symbols + group);
  }
  return escaped;
}

#endif

std::size_t encode_tier(const Tier& tier, const Byte* symbols, std::size_t count, Byte* bit_arrays,
                        Byte* escaped) {
  const Codes<Byte> codes{bit_arrays, tier.bits, bit_array_size(count)};
  Byte* next = escaped;
  std::size_t i = 0;
#if HWY_TARGET != HWY_SCALAR
  constexpr std::array kByBits = {encode_groups<1>, encode_groups<2>, encode_groups<3>,
                                  encode_groups<4>};
  i = count / kGroup * kGroup;
  next = kByBits[tier.bits - 1](tier, symbols, i, codes, next);
#endif
  for (const Byte* table = tier.symbols.data(); i < count; ++i) {
    const std::size_t code = std::find(table, table + tier.escape(), symbols[i]) - table;
    codes.set(i, code);
    if (code == tier.escape()) *next++ = symbols[i];
  }
  return next - escaped;
}

template <std::size_t Bits>
std::size_t count_in_groups(Codes<const Byte> codes, std::size_t count) {
  codes.bits = Bits;
  std::size_t escapes = 0;
  for (std::size_t group = 0; group < count / kGroup; ++group) {
    escapes += std::popcount(codes.escapes_of_group(group * kGroup));
  }
  return escapes;
}

std::size_t count_escapes(const Tier& tier, const Byte* bit_arrays, std::size_t count) {
  const Codes<const Byte> codes{bit_arrays, tier.bits, bit_array_size(count)};
  constexpr std::array kByBits = {count_in_groups<1>, count_in_groups<2>, count_in_groups<3>,
                                  count_in_groups<4>};
  std::size_t i = count / kGroup * kGroup;
  std::size_t escapes = kByBits[tier.bits - 1](codes, i);
  for (; i < count; ++i) escapes += codes.code(i) == tier.escape() ? 1 : 0;
  return escapes;
}

void decode_tier(const Tier& tier, const Byte* bit_arrays, std::size_t count, const Byte* escaped,
                 Byte* symbols) {
  const Codes<const Byte> codes{bit_arrays, tier.bits, bit_array_size(count)};
  std::size_t i = 0;
#if HWY_TARGET != HWY_SCALAR
  constexpr std::array kByBits = {decode_groups<1>, decode_groups<2>, decode_groups<3>,
                                  decode_groups<4>};
  i = count / kGroup * kGroup;
  escaped = kByBits[tier.bits - 1](tier, codes, i, escaped, symbols);
#endif
  for (; i < count; ++i) {
    const std::size_t code = codes.code(i);
    symbols[i] = code == tier.escape() ? *escaped++ : tier.symbols[code];
  }
}

void split_low_bits(const Byte* symbols, std::size_t count, std::size_t bits, Byte* bit_arrays,
                    Byte* high) {
  const Codes<Byte> codes{bit_arrays, bits, bit_array_size(count)};
  std::size_t i = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::CappedTag<Byte, kGroup> d;
  for (; i < count / kGroup * kGroup; i += hn::Lanes(d)) {
    const auto values = hn::LoadU(d, symbols + i);
    for (std::size_t bit = 0; bit < bits; ++bit) {
      hn::StoreMaskBits(d, hn::TestBit(values, hn::Set(d, Byte(1 << bit))), codes.at(bit, i));
    }
    hn::StoreU(hn::ShiftRightSame(values, static_cast<int>(bits)), d, high + i);
  }
#endif
  for (; i < count; ++i) {
    codes.set(i, symbols[i]);
    high[i] = symbols[i] >> bits;
  }
}

void join_low_bits(const Byte* bit_arrays, std::size_t count, std::size_t bits, Byte* symbols) {
  const Codes<const Byte> codes{bit_arrays, bits, bit_array_size(count)};
  std::size_t i = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::CappedTag<Byte, kGroup> d;
  for (; i < count / kGroup * kGroup; i += hn::Lanes(d)) {
    auto values = hn::LoadU(d, symbols + i);
    for (std::size_t bit = bits; bit-- > 0;) {
      const auto is_set = hn::LoadMaskBits(d, codes.at(bit, i));
      values = hn::Or(hn::Add(values, values), hn::IfThenElseZero(is_set, hn::Set(d, 1)));
    }
    hn::StoreU(values, d, symbols + i);
  }
#endif
  for (; i < count; ++i) symbols[i] = symbols[i] << bits | codes.code(i);
}

}  // namespace tensorcas::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorcas::kernels {
namespace {

std::uint8_t* lanes(std::byte* bytes) { return reinterpret_cast<std::uint8_t*>(bytes); }
const std::uint8_t* lanes(const std::byte* bytes) {
  return reinterpret_cast<const std::uint8_t*>(bytes);
}

}  // namespace

HWY_EXPORT(encode_tier);
HWY_EXPORT(count_escapes);
HWY_EXPORT(decode_tier);
HWY_EXPORT(split_low_bits);
HWY_EXPORT(join_low_bits);

std::size_t encode_tier(const Tier& tier, const std::byte* symbols, std::size_t count,
                        std::byte* codes, std::byte* escaped) {
  return HWY_DYNAMIC_DISPATCH(encode_tier)(tier, lanes(symbols), count, lanes(codes),
                                           lanes(escaped));
}

std::size_t count_escapes(const Tier& tier, const std::byte* codes, std::size_t count) {
  return HWY_DYNAMIC_DISPATCH(count_escapes)(tier, lanes(codes), count);
}

void decode_tier(const Tier& tier, const std::byte* codes, std::size_t count,
                 const std::byte* escaped, std::byte* symbols) {
  HWY_DYNAMIC_DISPATCH(decode_tier)(tier, lanes(codes), count, lanes(escaped), lanes(symbols));
}

void split_low_bits(const std::byte* symbols, std::size_t count, std::size_t bits,
                    std::byte* arrays, std::byte* high) {
  HWY_DYNAMIC_DISPATCH(split_low_bits)(lanes(symbols), count, bits, lanes(arrays), lanes(high));
}

void join_low_bits(const std::byte* arrays, std::size_t count, std::size_t bits,
                   std::byte* symbols) {
  HWY_DYNAMIC_DISPATCH(join_low_bits)(lanes(arrays), count, bits, lanes(symbols));
}

}  // namespace tensorcas::kernels
#endif
