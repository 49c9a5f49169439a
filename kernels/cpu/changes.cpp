// Each function works on blocks that stay in the first-level cache. The plain loops that widen and
// narrow a block rely on the vectoriser, so the build gives this file -O3 in every configuration.

#include "kernels/cpu/changes.h"

#include <algorithm>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/changes.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/bit_string-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorcas::kernels::HWY_NAMESPACE {

constexpr std::size_t kClassGroups = 32;
constexpr std::size_t kClassBlock = kClassGroups * kGroup;

/// For each class and each group of a block, the elements that belong to it.
using ClassMasks = std::array<std::array<std::uint64_t, kClassGroups>, kMostClasses>;

/// The top 16 bits of each element, which hold any exponent.
template <class Word>
void copy_tops(const std::byte* HWY_RESTRICT elements, std::size_t count,
               std::uint16_t* HWY_RESTRICT tops) {
  for (std::size_t i = 0; i < count; ++i) {
    const Word word = load_word<Word>(elements, i);
    if constexpr (sizeof word == 1) tops[i] = word << 8;
    if constexpr (sizeof word > 1) tops[i] = word >> (8 * sizeof word - 16);
  }
}

void find_classes(const ChangeModel& model, const std::byte* base, std::size_t count,
                  std::size_t classes, ClassMasks& masks) {
  HWY_ALIGN std::uint16_t tops[kClassBlock];
  const std::size_t groups = flag_words(count);
  const auto* from = reinterpret_cast<const std::uint16_t*>(base);
  if (model.layout.width != 2 || count % kGroup != 0 ||
      std::bit_cast<std::uintptr_t>(base) % 2 != 0) {
    with_word(model.layout.width, [&]<class Word>(Word) { copy_tops<Word>(base, count, tops); });
    std::fill(tops + count, tops + groups * kGroup, 0);
    from = tops;
  }

  const hn::CappedTag<std::uint16_t, kGroup / 2> d;
  const auto unsigned_part = hn::Set(d, 0x7FFF);
  const auto pivot = hn::Set(d, model.pivot);
  const int shift = 15 - model.layout.exponent_bits;
  const auto above_pivot = [&](std::size_t i) HWY_ATTR {
    const auto exponent = hn::ShiftRightSame(hn::And(hn::LoadU(d, from + i), unsigned_part), shift);
    return hn::SaturatedSub(exponent, pivot);
  };
  // The three bits of each element's class.
  static_assert(kMostClasses <= 8);
  std::uint64_t bits[3][kClassGroups] = {};
#if HWY_TARGET == HWY_SCALAR
  for (std::size_t i = 0; i < groups * kGroup; ++i) {
    const std::uint64_t number = std::min<std::size_t>(hn::GetLane(above_pivot(i)), classes - 1);
    for (int bit = 0; bit < 3; ++bit) bits[bit][i / kGroup] |= (number >> bit & 1) << i % kGroup;
  }
#elif HWY_TARGET == HWY_AVX2
  // The same as below, which takes half as many instructions again when Highway spells it.
  const __m256i last = _mm256_set1_epi8(static_cast<char>(classes - 1));
  HWY_UNROLL(2)
  for (std::size_t half = 0; half < 2 * groups; ++half) {
    const __m256i both =
        _mm256_packus_epi16(above_pivot(32 * half).raw, above_pivot(32 * half + 16).raw);
    const __m256i lanes = _mm256_permute4x64_epi64(_mm256_min_epu8(both, last), 0xD8);
    for (int bit = 0; bit < 3; ++bit)
      store_word(_mm256_movemask_epi8(_mm256_slli_epi16(lanes, 7 - bit)), bits[bit], half);
  }
#else
  const hn::Repartition<std::uint8_t, decltype(d)> bytes;
  const auto classes_at = [&](std::size_t i) HWY_ATTR {
    return hn::BitCast(bytes, hn::Min(above_pivot(i), hn::Set(d, classes - 1)));
  };
  for (std::size_t i = 0; i < groups * kGroup; i += hn::Lanes(bytes)) {
    const auto lanes = hn::ConcatEven(bytes, classes_at(i + hn::Lanes(d)), classes_at(i));
    for (int bit = 0; bit < 3; ++bit) {
      hn::StoreMaskBits(bytes, hn::TestBit(lanes, hn::Set(bytes, 1 << bit)),
                        reinterpret_cast<std::uint8_t*>(bits[bit]) + i / 8);
    }
  }
#endif
  for (std::size_t each = 0; each < kMostClasses; ++each) {
    for (std::size_t group = 0; group < kClassGroups; ++group) {
      const auto agrees = [&](int bit) { return bits[bit][group] ^ ((each >> bit & 1) - 1); };
      masks[each][group] = agrees(0) & agrees(1) & agrees(2);
    }
  }
  // The zeros after the last element fell into the first class.
  if (count % kGroup != 0) masks[0][groups - 1] &= (std::uint64_t{1} << count % kGroup) - 1;
}

void split_classes(const ChangeModel& model, const std::byte* base, std::size_t count,
                   const std::uint64_t* flags, std::span<ClassFlags> classes) {
  std::array<BitWriter, kMostClasses> writers;
  for (std::size_t each = 0; each < classes.size(); ++each)
    writers[each] = BitWriter(classes[each].flags);
  ClassMasks masks;
  for (std::size_t first = 0; first < count; first += kClassBlock, flags += kClassGroups) {
    const std::size_t size = std::min(kClassBlock, count - first);
    find_classes(model, base + first * model.layout.width, size, classes.size(), masks);
    for (std::size_t each = 0; each < classes.size(); ++each) {
      BitWriter writer = writers[each];  // A copy can stay in registers.
      for (std::size_t i = 0; i < flag_words(size); ++i)
        writer.put_masked(flags[i], masks[each][i]);
      writers[each] = writer;
    }
  }
  for (std::size_t each = 0; each < classes.size(); ++each) {
    writers[each].pad();
    classes[each].count = writers[each].size();
  }
}

void join_classes(const ChangeModel& model, const std::byte* base, std::size_t count,
                  std::span<const ClassFlags> classes, ClassPositions& taken,
                  std::uint64_t* flags) {
  std::fill_n(flags, flag_words(count), 0);
  ClassMasks masks;
  for (std::size_t first = 0; first < count; first += kClassBlock, flags += kClassGroups) {
    const std::size_t size = std::min(kClassBlock, count - first);
    find_classes(model, base + first * model.layout.width, size, classes.size(), masks);
    const std::size_t groups = flag_words(size);
    for (std::size_t each = 0; each < classes.size(); ++each) {
      const std::uint64_t* string = classes[each].flags;
      std::size_t at = taken[each];
      HWY_UNROLL(4)
      for (std::size_t i = 0; i < groups; ++i) flags[i] |= take_masked(string, at, masks[each][i]);
      taken[each] = at;
    }
  }
}

constexpr std::size_t kFieldBlock = 256;
static_assert(kFieldBlock * sizeof(std::uint64_t) + 9 <= kFieldSlack);

/// Bytes are widened, because no target can shift them by different amounts.
template <class Word>
using LaneFor = std::conditional_t<sizeof(Word) == 1, std::uint16_t, Word>;

template <class From, class To>
HWY_INLINE void convert(const void* HWY_RESTRICT from, std::size_t count, void* HWY_RESTRICT to) {
  if constexpr (std::is_same_v<From, To>) {
    // The compiler would copy with a string instruction, which is slow to start.
    const hn::CappedTag<std::uint8_t, kGroup> d;
    const auto* source = static_cast<const std::uint8_t*>(from);
    auto* target = static_cast<std::uint8_t*>(to);
    const std::size_t size = count * sizeof(To);
    const std::size_t rest = size % hn::Lanes(d);
    for (std::size_t i = 0; i < size - rest; i += hn::Lanes(d))
      hn::StoreU(hn::LoadU(d, source + i), d, target + i);
    if (rest > 0) std::memcpy(target + size - rest, source + size - rest, rest);
  } else {
    for (std::size_t i = 0; i < count; ++i)
      store_word(static_cast<To>(load_word<From>(from, i)), to, i);
  }
}

/// Fills a block, and the rest of its last group with zeros.
template <class From, class Lane>
HWY_INLINE void load_block(const std::byte* from, std::size_t count, Lane* block) {
  convert<From, Lane>(from, count, block);
  std::fill(block + count, block + flag_words(count) * kGroup, 0);
}

/// expected_bits(), for a vector of the base's elements.
template <class D, class V>
HWY_INLINE V expected_bits_of(D d, V base, const ChangeModel model) {
  const int mantissa_bits = static_cast<int>(model.layout.mantissa_bits());
  const V exponent = hn::And(hn::ShiftRightSame(base, mantissa_bits),
                             hn::Set(d, (1U << model.layout.exponent_bits) - 1));
  const V pivot = hn::Set(d, model.pivot);
  return hn::Min(hn::Sub(pivot, hn::Min(pivot, exponent)), hn::Set(d, mantissa_bits + 1));
}

/// So many ones in each lane, and at most `Bits`. The lengths are below 128.
template <int Bits, class D, class V>
HWY_INLINE V ones_of_length(D d, V length) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4
  // These targets cannot shift such lanes by different amounts.
  if constexpr (Bits == 16) {
    alignas(16) static constexpr std::uint8_t kOnes[16] = {0, 1, 3, 7, 15, 31, 63, 127, 255};
    const hn::Repartition<std::uint8_t, D> bytes;
    const auto in_each_byte =
        hn::SaturatedSub(hn::BitCast(bytes, hn::Or(length, hn::ShiftLeft<8>(length))),
                         hn::BitCast(bytes, hn::Set(d, 8 << 8)));
    return hn::BitCast(d, hn::TableLookupBytes(hn::LoadDup128(bytes, kOnes),
                                               hn::Min(in_each_byte, hn::Set(bytes, 8))));
  }
#endif
  const auto unused = hn::Sub(hn::Set(d, Bits), hn::Min(length, hn::Set(d, Bits)));
  return hn::IfThenZeroElse(
      hn::Eq(length, hn::Zero(d)),
      hn::Shr(hn::Set(d, UINT64_MAX >> (64 - Bits)), hn::And(unused, hn::Set(d, Bits - 1))));
}

// The fields of narrow lanes are short, so those of two words mostly fit into one.

template <class Lane>
HWY_INLINE void put_fields(const Lane* fields, const Lane* masks, std::size_t count,
                           BitWriter& writer) {
  for (std::size_t i = 0; i < (count * sizeof(Lane) + 7) / 8; i += 2) {
    const auto first_mask = load_word<std::uint64_t>(masks, i);
    const auto second_mask = load_word<std::uint64_t>(masks, i + 1);
    const std::uint64_t first = extract_bits(load_word<std::uint64_t>(fields, i), first_mask);
    const std::uint64_t second = extract_bits(load_word<std::uint64_t>(fields, i + 1), second_mask);
    const unsigned first_bits = std::popcount(first_mask);
    const unsigned bits = first_bits + std::popcount(second_mask);
    if (sizeof(Lane) == 2 && HWY_LIKELY(bits <= 56)) {
      writer.put(first | second << first_bits, bits);
    } else {
      writer.put(first, first_bits);
      writer.put(second, bits - first_bits);
    }
  }
}

template <class Lane>
HWY_INLINE void take_fields(const std::byte* string, std::size_t& at, const Lane* masks,
                            std::size_t count, Lane* fields) {
  for (std::size_t i = 0; i < (count * sizeof(Lane) + 7) / 8; i += 2) {
    const auto first_mask = load_word<std::uint64_t>(masks, i);
    const auto second_mask = load_word<std::uint64_t>(masks, i + 1);
    const unsigned first_bits = std::popcount(first_mask);
    const unsigned bits = first_bits + std::popcount(second_mask);
    if (sizeof(Lane) == 2 && HWY_LIKELY(bits <= 56)) {
      const std::uint64_t both = load_word<std::uint64_t>(string + at / 8) >> at % 8;
      store_word(deposit_bits(both, first_mask), fields, i);
      store_word(deposit_bits(both >> first_bits, second_mask), fields, i + 1);
      at += bits;
    } else {
      store_word(take_masked(string, at, first_mask), fields, i);
      store_word(take_masked(string, at, second_mask), fields, i + 1);
    }
  }
}

template <class Word>
std::size_t encode_words(const ChangeModel model, const std::byte* now, const std::byte* before,
                         std::size_t count, std::byte* symbols, std::byte* fields) {
  using Lane = LaneFor<Word>;
  constexpr int kBits = 8 * sizeof(Word);
  const hn::CappedTag<Lane, kGroup> d;
  const auto sign = hn::Set(d, Lane{1} << (kBits - 1));
  const auto float_sign = model.layout.exponent_bits > 0 ? sign : hn::Zero(d);
  const auto all_bits = hn::Set(d, std::numeric_limits<Word>::max());
  // These become the fields and their masks.
  HWY_ALIGN Lane values[kFieldBlock];
  HWY_ALIGN Lane bases[kFieldBlock];
  HWY_ALIGN Lane wide_symbols[kFieldBlock];
  BitWriter writer(fields);
  for (std::size_t first = 0; first < count; first += kFieldBlock) {
    const std::size_t size = std::min(kFieldBlock, count - first);
    load_block<Word>(now + first * sizeof(Word), size, values);
    load_block<Word>(before + first * sizeof(Word), size, bases);
    for (std::size_t i = 0; i < flag_words(size) * kGroup; i += hn::Lanes(d)) {
      const auto value = hn::Load(d, values + i);
      const auto base = hn::Load(d, bases + i);
      const auto flip = hn::And(hn::Xor(value, base), float_sign);
      const auto difference = hn::Sub(hn::Xor(value, flip), base);
      const auto is_negative = hn::TestBit(difference, sign);
      const auto distance = hn::And(
          hn::IfThenElse(is_negative, hn::Sub(hn::Zero(d), difference), difference), all_bits);
      auto mask = distance;
      for (int shift = 1; shift < kBits; shift *= 2)
        mask = hn::Or(mask, hn::ShiftRightSame(mask, shift));
      const auto surprise = hn::Sub(hn::PopulationCount(mask), expected_bits_of(d, base, model));
      hn::Store(
          hn::Or(hn::And(surprise, hn::Set(d, kFlipped - 1)), hn::ShiftRight<kBits - 8>(flip)), d,
          wide_symbols + i);
      hn::Store(hn::IfThenElse(is_negative, distance, hn::And(distance, hn::ShiftRight<1>(mask))),
                d, values + i);
      hn::Store(mask, d, bases + i);
    }
    convert<Lane, std::uint8_t>(wide_symbols, size, symbols + first);
    put_fields(values, bases, size, writer);
  }
  return writer.size();
}

#if HWY_TARGET == HWY_AVX3_DL

/// Takes a whole vector of fields at once. Returns how many elements it has dealt with, and stops
/// early if the fields run out.
template <class Word>
std::size_t apply_vectors(const ChangeModel model, const std::byte* symbols,
                          std::span<const std::byte> string, std::size_t count, std::byte* elements,
                          std::size_t& bits_taken) {
  constexpr int kBits = 8 * sizeof(Word);
  const hn::Full512<Word> d;
  const hn::Rebind<std::uint8_t, decltype(d)> narrow;
  const auto all_bits = hn::Set(d, std::numeric_limits<Word>::max());
  std::size_t at = bits_taken;
  std::size_t i = 0;
  for (; i + hn::Lanes(d) <= count && at <= 8 * string.size(); i += hn::Lanes(d)) {
    const auto symbol =
        hn::PromoteTo(d, hn::LoadU(narrow, reinterpret_cast<const std::uint8_t*>(symbols) + i));
    const hn::Vec512<Word> base{_mm512_loadu_si512(elements + i * sizeof(Word))};
    const auto length = hn::Min(
        (symbol + expected_bits_of(d, base, model)) & hn::Set(d, kFlipped - 1), hn::Set(d, kBits));
    const auto ends = running_sums(length);
    const auto mask =
        hn::Shr(all_bits, hn::Set(d, kBits) - length);  // On this target, by all bits gives 0.
    const auto field = fields_at(string.data(), at, ends - length) & mask;
    at += last_lane(ends);
    const auto distance = field | (mask ^ hn::ShiftRight<1>(mask));
    const auto value = base ^ hn::ShiftLeft<kBits - 8>(symbol & hn::Set(d, kFlipped));
    _mm512_storeu_si512(elements + i * sizeof(Word),
                        hn::IfThenElse(field == distance, value - distance, value + distance).raw);
  }
  bits_taken = at;
  return i;
}

#endif

template <class Word>
bool apply_words(const ChangeModel model, const std::byte* symbols,
                 std::span<const std::byte> string, std::size_t& bits_taken, std::size_t count,
                 std::byte* elements) {
  using Lane = LaneFor<Word>;
  constexpr int kBits = 8 * sizeof(Word);
  constexpr bool kIsWidened = sizeof(Lane) > sizeof(Word);
  const hn::CappedTag<Lane, kPackedSlack / sizeof(Lane)> d;
  HWY_ALIGN Lane widened[kIsWidened ? kFieldBlock : 1];
  HWY_ALIGN Lane masks[kFieldBlock];
  HWY_ALIGN Lane fields[kFieldBlock];
  std::size_t first = 0;
#if HWY_TARGET == HWY_AVX3_DL
  if constexpr (kBits == 16 || kBits == 32)
    first = apply_vectors<Word>(model, symbols, string, count, elements, bits_taken);
#endif
  std::size_t at = bits_taken;
  for (; first < count && at <= 8 * string.size(); first += kFieldBlock) {
    const std::size_t size = std::min(kFieldBlock, count - first);
    std::byte* words = elements + first * sizeof(Word);
    Lane* values = kIsWidened ? widened : reinterpret_cast<Lane*>(words);
    if constexpr (kIsWidened) load_block<Word>(words, size, values);
    load_block<std::uint8_t>(symbols + first, size, masks);
    for (std::size_t i = 0; i < size; i += hn::Lanes(d)) {
      const auto symbol = hn::Load(d, masks + i);
      const auto base = hn::LoadU(d, values + i);
      const auto length =
          hn::And(hn::Add(symbol, expected_bits_of(d, base, model)), hn::Set(d, kFlipped - 1));
      hn::Store(ones_of_length<kBits>(d, length), d, masks + i);
      hn::StoreU(hn::Xor(base, hn::ShiftLeft<kBits - 8>(hn::And(symbol, hn::Set(d, kFlipped)))), d,
                 values + i);
    }
    const std::size_t padded = hwy::RoundUpTo(size, kPackedSlack / sizeof(Lane));
    std::fill(masks + size, masks + padded, 0);
    take_fields(string.data(), at, masks, padded, fields);
    for (std::size_t i = 0; i < size; i += hn::Lanes(d)) {
      const auto mask = hn::Load(d, masks + i);
      const auto field = hn::Load(d, fields + i);
      const auto value = hn::LoadU(d, values + i);
      const auto distance = hn::Or(field, hn::Xor(mask, hn::ShiftRight<1>(mask)));
      hn::StoreU(hn::IfThenElse(hn::Eq(field, distance), hn::Sub(value, distance),
                                hn::Add(value, distance)),
                 d, values + i);
    }
    if constexpr (kIsWidened) convert<Lane, Word>(values, size, words);
  }
  bits_taken = at;
  return at <= 8 * string.size();
}

template <class Word>
std::uint32_t pivot_of_words(ElementLayout layout, const std::byte* now, const std::byte* before,
                             std::size_t count) {
  constexpr Word kSign = Word{1} << (8 * sizeof(Word) - 1);
  std::array<std::uint16_t, kMostChangeSamples> exponents;
  std::array<std::uint8_t, kMostChangeSamples> lengths;
  std::uint32_t samples = 0;
  for (std::size_t i = 0; i < count; i += change_sample_step(count), ++samples) {
    const Word value = load_word<Word>(now, i) & ~kSign;
    const Word base = load_word<Word>(before, i) & ~kSign;
    exponents[samples] = layout.exponent_of(base);
    lengths[samples] = std::bit_width<Word>(value > base ? value - base : base - value);
  }
  return choose_pivot(layout, samples, exponents.data(), lengths.data());
}

std::uint32_t pivot_of_changes(ElementLayout layout, const std::byte* now, const std::byte* before,
                               std::size_t count) {
  if (layout.exponent_bits == 0) return 0;
  return with_word(layout.width, [&]<class Word>(Word) {
    return pivot_of_words<Word>(layout, now, before, count);
  });
}

std::size_t encode_fields(const ChangeModel& model, const std::byte* now, const std::byte* before,
                          std::size_t count, std::byte* symbols, std::byte* fields) {
  return with_word(model.layout.width, [&]<class Word>(Word) {
    return encode_words<Word>(model, now, before, count, symbols, fields);
  });
}

bool apply_fields(const ChangeModel& model, const std::byte* symbols,
                  std::span<const std::byte> fields, std::size_t& at, std::size_t count,
                  std::byte* elements) {
  return with_word(model.layout.width, [&]<class Word>(Word) {
    return apply_words<Word>(model, symbols, fields, at, count, elements);
  });
}

}  // namespace tensorcas::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tensorcas::kernels {

HWY_EXPORT(split_classes);
HWY_EXPORT(join_classes);
HWY_EXPORT(pivot_of_changes);
HWY_EXPORT(encode_fields);
HWY_EXPORT(apply_fields);

void split_classes(const ChangeModel& model, const std::byte* base, std::size_t count,
                   const std::uint64_t* flags, std::span<ClassFlags> classes) {
  HWY_DYNAMIC_DISPATCH(split_classes)(model, base, count, flags, classes);
}

void join_classes(const ChangeModel& model, const std::byte* base, std::size_t count,
                  std::span<const ClassFlags> classes, ClassPositions& taken,
                  std::uint64_t* flags) {
  HWY_DYNAMIC_DISPATCH(join_classes)(model, base, count, classes, taken, flags);
}

std::uint32_t pivot_of_changes(ElementLayout layout, const std::byte* now, const std::byte* before,
                               std::size_t count) {
  return HWY_DYNAMIC_DISPATCH(pivot_of_changes)(layout, now, before, count);
}

std::size_t encode_fields(const ChangeModel& model, const std::byte* now, const std::byte* before,
                          std::size_t count, std::byte* symbols, std::byte* fields) {
  return HWY_DYNAMIC_DISPATCH(encode_fields)(model, now, before, count, symbols, fields);
}

bool apply_fields(const ChangeModel& model, const std::byte* symbols,
                  std::span<const std::byte> fields, std::size_t& at, std::size_t count,
                  std::byte* elements) {
  return HWY_DYNAMIC_DISPATCH(apply_fields)(model, symbols, fields, at, count, elements);
}

void pack_listed(const std::byte* elements, std::span<const std::uint32_t> positions,
                 std::size_t width, std::byte* packed) {
  HWY_NAMESPACE::with_word(width, [=]<class Word>(Word word) {
    const std::size_t count = positions.size();
    HWY_UNROLL(8)
    for (std::size_t i = 0; i < count; ++i) {
      std::memcpy(packed + i * sizeof word, elements + positions[i] * sizeof word, sizeof word);
    }
  });
}

void spread_listed(const std::byte* packed, std::span<const std::uint32_t> positions,
                   std::size_t width, std::byte* elements) {
  HWY_NAMESPACE::with_word(width, [=]<class Word>(Word word) {
    const std::size_t count = positions.size();
    HWY_UNROLL(8)
    for (std::size_t i = 0; i < count; ++i) {
      std::memcpy(elements + positions[i] * sizeof word, packed + i * sizeof word, sizeof word);
    }
  });
}

}  // namespace tensorcas::kernels
#endif
