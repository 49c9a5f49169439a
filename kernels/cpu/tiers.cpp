// SIMD handles groups of 64 symbols. Plain loops finish each job, and do
// all of it on the scalar target.

#include "kernels/cpu/tiers.h"

#include <algorithm>
#include <bit>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/tiers.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/packing-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorcas::kernels::HWY_NAMESPACE {

using Byte = std::uint8_t;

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

#if HWY_TARGET != HWY_SCALAR

template <std::size_t Bits>
Byte* encode_groups(const Tier tier, const Byte* symbols, std::size_t count, Codes<Byte> codes,
                    Byte* escaped) {
  constexpr Byte kEscape = (1 << Bits) - 1;
  const hn::CappedTag<Byte, kGroup> d;
  codes.bits = Bits;
  hn::Vec<decltype(d)> table[kEscape];
  for (Byte k = 0; k < kEscape; ++k) table[k] = hn::Set(d, tier.symbols[k]);
  for (std::size_t group = 0; group < count; group += kGroup) {
    std::array<std::uint64_t, Bits> words{};
    HWY_UNROLL(4)
    for (std::size_t i = 0; i < kGroup; i += hn::Lanes(d)) {
      const auto values = hn::LoadU(d, symbols + group + i);
      auto code = hn::Set(d, kEscape);
      for (Byte k = kEscape; k-- > 0;)
        code = hn::IfThenElse(hn::Eq(values, table[k]), hn::Set(d, k), code);
      for (std::size_t bit = 0; bit < Bits; ++bit)
        words[bit] |= bits_of(d, hn::TestBit(code, hn::Set(d, Byte(1 << bit)))) << i;
    }
    std::uint64_t escapes = UINT64_MAX;
    for (std::size_t bit = 0; bit < Bits; ++bit) {
      store_word(words[bit], codes.at(bit, group));
      escapes &= words[bit];
    }
    escaped = pack_group<Byte>(symbols + group, escapes, escaped);
  }
  return escaped;
}

/// Puts the next escaped symbols in the lanes that escape, whose bits `escapes` starts with.
template <class D, class V, class Mask>
HWY_INLINE V with_escaped(D d, V symbols, [[maybe_unused]] Mask escaping, std::uint64_t escapes,
                          const Byte*& escaped) {
  const Byte* const first = escaped;
  escaped += std::popcount(escapes << (64 - hn::MaxLanes(d)));
#if HWY_TARGET == HWY_AVX3_DL
  return V{_mm512_mask_expand_epi8(symbols.raw, escapes, _mm512_loadu_si512(first))};
#else
  // A shuffle reaches 16 bytes. Within those, each lane counts the escapes up to it, negated.
  V counts = hn::VecFromMask(d, escaping);
  counts = hn::Add(counts, hn::ShiftLeftBytes<1>(d, counts));
  counts = hn::Add(counts, hn::ShiftLeftBytes<2>(d, counts));
  counts = hn::Add(counts, hn::ShiftLeftBytes<4>(d, counts));
  counts = hn::Add(counts, hn::ShiftLeftBytes<8>(d, counts));
  const hn::Full128<Byte> block;
  V next;
  if constexpr (hn::MaxLanes(D()) == 16) {
    next = hn::LoadU(block, first);
  } else {
    next = hn::Combine(d, hn::LoadU(block, first + std::popcount(escapes & 0xFFFF)),
                       hn::LoadU(block, first));
  }
  return hn::IfThenElse(escaping, hn::TableLookupBytesOr0(next, hn::Not(counts)), symbols);
#endif
}

template <std::size_t Bits>
const Byte* decode_groups(const Tier& tier, Codes<const Byte> codes, std::size_t count,
                          const Byte* escaped, Byte* symbols) {
  const hn::CappedTag<Byte, HWY_TARGET == HWY_AVX3_DL ? 64 : 32> d;
  const auto table = hn::LoadDup128(d, tier.symbols.data());
  codes.bits = Bits;
  for (std::size_t group = 0; group < count; group += kGroup) {
    const std::uint64_t escapes = codes.escapes_of_group(group);
    HWY_UNROLL(4)
    for (std::size_t i = 0; i < kGroup; i += hn::Lanes(d)) {
      auto escaping = hn::LoadMaskBits(d, codes.at(0, group + i));
      auto code = hn::IfThenElseZero(escaping, hn::Set(d, 1));
      for (std::size_t bit = 1; bit < Bits; ++bit) {
        const auto is_set = hn::LoadMaskBits(d, codes.at(bit, group + i));
        code = hn::Or(code, hn::IfThenElseZero(is_set, hn::Set(d, Byte(1 << bit))));
        escaping = hn::And(escaping, is_set);
      }
      const auto coded = hn::TableLookupBytes(table, code);
      hn::StoreU(with_escaped(d, coded, escaping, escapes >> i, escaped), d, symbols + group + i);
    }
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
