#include <algorithm>
#include <exception>

#include "kernels/reference/bits.h"

namespace tensorcas::kernels::reference {
namespace {

struct Malformed : std::exception {};

void expect(bool condition) {
  if (!condition) throw Malformed();
}

/// These functions take what they read off the front of `in`.
ByteSpan take(ByteSpan& in, std::size_t size) {
  expect(size <= in.size());
  const ByteSpan taken = in.first(size);
  in = in.subspan(size);
  return taken;
}

std::uint32_t take_number(ByteSpan& in, std::size_t width) {
  return static_cast<std::uint32_t>(number_at(take(in, width), 0, width));
}

ByteSpan take_blob(ByteSpan& in) { return take(in, take_number(in, 4)); }

class BitInput {
 public:
  explicit BitInput(ByteSpan array) : array_(array) {}

  std::uint64_t take_field(std::uint32_t length) {
    std::uint64_t field = 0;
    for (std::uint32_t bit = 0; bit < length; ++bit, ++at_) {
      expect(at_ / 8 < array_.size());
      field |= (std::to_integer<std::uint64_t>(array_[at_ / 8]) >> at_ % 8 & 1) << bit;
    }
    return field;
  }
  bool is_in_last_byte() const { return bytes_for_bits(at_) == array_.size(); }

 private:
  ByteSpan array_;
  std::size_t at_ = 0;
};

/// Array j has bit j of every value.
Bytes take_bit_arrays(ByteSpan& in, std::size_t count, std::uint32_t arrays) {
  Bytes values(count);
  for (std::uint32_t bit = 0; bit < arrays; ++bit) {
    BitInput array(take(in, bytes_for_bits(count)));
    for (std::byte& value : values) value |= static_cast<std::byte>(array.take_field(1) << bit);
  }
  return values;
}

Bits take_list(ByteSpan& in, std::size_t count) {
  Bits is_listed(count);
  const std::uint32_t listed = take_number(in, 4);
  expect(listed <= count);
  if (listed == 0) return is_listed;
  const std::uint32_t low_bits = gap_bits(count, listed);
  BitInput low(take(in, bytes_for_bits(listed * low_bits)));
  BitInput high(take_blob(in));
  for (std::uint64_t i = 0, at = 0; i < listed; ++i, ++at) {
    at += low.take_field(low_bits);
    while (high.take_field(1) == 0) at += std::uint64_t{1} << low_bits;
    expect(at < count);
    is_listed[at] = true;
  }
  return is_listed;
}

Bits take_flags(ByteSpan& in, std::size_t count) {
  const auto coder = static_cast<FlagCoder>(take_number(in, 1));
  expect(coder <= FlagCoder::kToggles);
  Bits flags;
  if (coder == FlagCoder::kRaw) {
    for (const std::byte bit : take_bit_arrays(in, count, 1)) flags.push_back(bit != std::byte{0});
    return flags;
  }
  flags = take_list(in, count);
  if (coder == FlagCoder::kZeros) flags.flip();
  for (std::size_t i = 1; coder == FlagCoder::kToggles && i < count; ++i) {
    flags[i] = flags[i] != flags[i - 1];
  }
  return flags;
}

// NOLINTNEXTLINE(misc-no-recursion): there are at most kMostTiers levels.
Bytes take_tiers(ByteSpan& in, std::size_t count, std::uint32_t tier = 0) {
  const std::uint32_t bits = take_number(in, 1);
  if (bits == 0) {
    const ByteSpan raw = take(in, count);
    return {raw.begin(), raw.end()};
  }
  expect(bits <= kMostTierBits && tier < kMostTiers);
  const ByteSpan table = take(in, (1U << bits) - 1);
  const auto escape = static_cast<std::byte>(table.size());
  Bytes codes = take_bit_arrays(in, count, bits);
  const Bytes escaped = take_tiers(in, std::ranges::count(codes, escape), tier + 1);
  auto next = escaped.begin();
  for (std::byte& code : codes) code = code == escape ? *next++ : table[std::to_integer<int>(code)];
  return codes;
}

/// The plane's coder must be no higher than `highest`.
// NOLINTNEXTLINE(misc-no-recursion): a plane within another has no fill.
Bytes take_plane(ByteSpan& in, std::size_t count, PlaneCoder highest) {
  const auto coder = static_cast<PlaneCoder>(take_number(in, 1));
  ByteSpan body = take_blob(in);
  expect(coder <= highest && coder != PlaneCoder::kZstd && coder != PlaneCoder::kSparse);
  Bytes plane;
  if (coder == PlaneCoder::kRaw) {
    put_bytes(plane, take(body, count));
  } else if (coder == PlaneCoder::kTiers) {
    plane = take_tiers(body, count);
  } else if (coder == PlaneCoder::kSplit) {
    const std::uint32_t low_bits = take_number(body, 1);
    expect(low_bits >= 1 && low_bits <= kMostTierBits);
    plane = take_bit_arrays(body, count, low_bits);
    const Bytes high = take_tiers(body, count);
    for (std::size_t i = 0; i < count; ++i) plane[i] |= high[i] << low_bits;
  } else {
    const auto fill = static_cast<std::byte>(take_number(body, 1));
    const std::uint32_t other_count = take_number(body, 4);
    const Bits differs = take_flags(body, count);
    expect(std::count(differs.begin(), differs.end(), true) == other_count);
    const Bytes others = take_plane(body, other_count, PlaneCoder::kTiers);
    auto next = others.begin();
    for (const bool each : differs) plane.push_back(each ? *next++ : fill);
  }
  expect(body.empty());
  return plane;
}

Bytes take_planes(ByteSpan in, std::size_t size) {
  const ElementLayout layout{static_cast<std::uint8_t>(take_number(in, 1))};
  expect(layout.is_valid());
  std::vector<std::uint64_t> rotated(size / layout.width);
  for (std::size_t k = 0; k < layout.width; ++k) {
    const Bytes plane = take_plane(in, rotated.size(), PlaneCoder::kSplit);
    for (std::size_t i = 0; i < plane.size(); ++i) rotated[i] |= number_at(plane, i, 1) << 8 * k;
  }
  Bytes out;
  for (const std::uint64_t each : rotated) {
    put_number(out, each >> 1 | each << (layout.bits() - 1), layout.width);
  }
  put_bytes(out, take(in, size % layout.width));
  expect(in.empty());
  return out;
}

/// The flags of all classes, in the order of the elements, each of which has a class in `classes`.
Bits take_classes(ByteSpan& in, const std::vector<std::uint32_t>& classes, std::uint32_t count) {
  Bits has_changed(classes.size());
  for (std::uint32_t each = 0; each < count; ++each) {
    const std::uint32_t members = take_number(in, 4);
    expect(members == std::ranges::count(classes, each));
    const Bits flags = take_flags(in, members);
    auto next = flags.begin();
    for (std::size_t i = 0; i < classes.size(); ++i) {
      if (classes[i] == each) has_changed[i] = *next++;
    }
  }
  return has_changed;
}

Bytes take_changes(ByteSpan in, ByteSpan base) {
  ElementLayout layout;
  layout.width = take_number(in, 1);
  layout.exponent_bits = take_number(in, 1);
  const std::uint32_t pivot = take_number(in, 2);
  const std::uint32_t class_count = take_number(in, 1);
  const std::uint32_t changed = take_number(in, 4);
  expect(layout.is_valid() && pivot < 1U << layout.exponent_bits);
  expect(class_count >= 1 && class_count <= kMostClasses);

  std::vector<std::uint32_t> classes;
  for (std::size_t i = 0; i < base.size() / layout.width; ++i) {
    const std::uint32_t exponent = layout.exponent_of(number_at(base, i, layout.width));
    classes.push_back(class_of(class_count, pivot, exponent));
  }
  const Bits has_changed = take_classes(in, classes, class_count);
  expect(std::count(has_changed.begin(), has_changed.end(), true) == changed);
  const Bytes symbols = take_plane(in, changed, PlaneCoder::kFilled);
  const ByteSpan tail = take(in, base.size() % layout.width);
  BitInput fields(in);

  Bytes out;
  auto next = symbols.begin();
  for (std::size_t i = 0; i < has_changed.size(); ++i) {
    std::uint64_t element = number_at(base, i, layout.width);
    if (has_changed[i]) {
      const auto symbol = std::to_integer<std::uint32_t>(*next++);
      const std::uint32_t expected = expected_bits(layout, pivot, layout.exponent_of(element));
      const std::uint32_t length = std::min((symbol + expected) % kFlipped, layout.bits());
      const std::uint64_t field = fields.take_field(length);
      const std::uint64_t top = length > 0 ? std::uint64_t{1} << (length - 1) : 0;
      element = (field & top) != 0 ? element - field : element + (field | top);
      if (symbol >= kFlipped) element ^= std::uint64_t{1} << (layout.bits() - 1);
    }
    put_number(out, element, layout.width);
  }
  expect(fields.is_in_last_byte());
  put_bytes(out, tail);
  return out;
}

}  // namespace

std::optional<Bytes> decode_planes(ByteSpan encoded, std::size_t size) {
  try {
    return take_planes(encoded, size);
  } catch (const Malformed&) {
    return std::nullopt;
  }
}

std::optional<Bytes> decode_changes(ByteSpan encoded, ByteSpan base) {
  try {
    return take_changes(encoded, base);
  } catch (const Malformed&) {
    return std::nullopt;
  }
}

}  // namespace tensorcas::kernels::reference
