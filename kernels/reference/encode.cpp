#include <algorithm>
#include <array>
#include <bit>

#include "kernels/reference/bits.h"

namespace tensorcas::kernels::reference {
namespace {

void put_field(Bits& bits, std::uint64_t value, std::uint32_t length) {
  for (std::uint32_t bit = 0; bit < length; ++bit) bits.push_back((value >> bit & 1) != 0);
}

void put_bit_array(Bytes& out, const Bits& bits) {
  for (std::size_t i = 0; i < bits.size(); ++i) {
    if (i % 8 == 0) out.emplace_back();
    if (bits[i]) out.back() |= std::byte{1} << i % 8;
  }
}

/// Array j has bit j of every value.
void put_bit_arrays(Bytes& out, ByteSpan values, std::uint32_t arrays) {
  for (std::uint32_t bit = 0; bit < arrays; ++bit) {
    Bits array;
    for (const std::byte each : values) put_field(array, std::to_integer<unsigned>(each) >> bit, 1);
    put_bit_array(out, array);
  }
}

void put_list(Bytes& out, const Bits& is_listed) {
  const auto listed = static_cast<std::uint32_t>(std::count(is_listed.begin(), is_listed.end(), 1));
  put_number(out, listed, 4);
  if (listed == 0) return;
  const std::uint32_t low_bits = gap_bits(is_listed.size(), listed);
  Bits low;
  Bits high;
  std::uint32_t gap = 0;
  for (const bool each : is_listed) {
    if (each) {
      put_field(low, gap, low_bits);
      high.resize(high.size() + (gap >> low_bits));
      high.push_back(true);
    }
    gap = each ? 0 : gap + 1;
  }
  put_bit_array(out, low);
  put_number(out, bytes_for_bits(high.size()), 4);
  put_bit_array(out, high);
}

void put_flags(Bytes& out, const Bits& flags) {
  Bits zeros;
  Bits toggles;
  for (std::size_t i = 0; i < flags.size(); ++i) {
    zeros.push_back(!flags[i]);
    toggles.push_back(flags[i] != (i > 0 && flags[i - 1]));
  }
  const FlagCoder coder =
      choose_flag_coder(flags.size(), std::count(flags.begin(), flags.end(), true),
                        std::count(toggles.begin(), toggles.end(), true));
  out.push_back(static_cast<std::byte>(coder));
  if (coder == FlagCoder::kRaw) put_bit_array(out, flags);
  if (coder == FlagCoder::kOnes) put_list(out, flags);
  if (coder == FlagCoder::kZeros) put_list(out, zeros);
  if (coder == FlagCoder::kToggles) put_list(out, toggles);
}

void put_tiers(Bytes& out, Bytes symbols, const TierPlan& plan) {
  ByteSpan tables = std::as_bytes(std::span(plan.symbols));
  for (const std::uint8_t bits : std::span(plan.bits, plan.tiers)) {
    const ByteSpan table = tables.first((1U << bits) - 1);
    tables = tables.subspan(table.size());
    Bytes codes;
    Bytes escaped;
    for (const std::byte symbol : symbols) {
      const auto entry = std::ranges::find(table, symbol);
      codes.push_back(static_cast<std::byte>(entry - table.begin()));
      if (entry == table.end()) escaped.push_back(symbol);
    }
    put_number(out, bits, 1);
    put_bytes(out, table);
    put_bit_arrays(out, codes, bits);
    symbols = std::move(escaped);
  }
  put_number(out, 0, 1);
  put_bytes(out, symbols);
}

// NOLINTNEXTLINE(misc-no-recursion): a plane within another has no fill.
void put_plane(Bytes& out, const Bytes& plane, std::uint32_t low_bits, bool may_have_fill) {
  const auto count = static_cast<std::uint32_t>(plane.size());
  PlaneCoder coder = PlaneCoder::kRaw;
  Bytes body;
  if (count >= kSmallestCodedPlane) {
    std::array<std::uint32_t, 256> histogram{};
    for (std::size_t i = 1; i < count; i += plane_sample_step(count)) {
      ++histogram[std::to_integer<std::size_t>(plane[i])];
    }
    const Ranking ranking = rank_symbols(histogram.data(), 0);
    const TierPlan plan = choose_tiers(histogram.data(), ranking, count, low_bits);
    if (may_have_fill && ranking.has_fill()) {
      coder = PlaneCoder::kFilled;
      const std::byte fill{ranking.symbols[0]};
      Bits differs;
      Bytes others;
      for (const std::byte each : plane) {
        differs.push_back(each != fill);
        if (each != fill) others.push_back(each);
      }
      body.push_back(fill);
      put_number(body, others.size(), 4);
      put_flags(body, differs);
      put_plane(body, others, 0, false);
    } else if (plan.tiers > 0) {
      coder = plan.low_bits > 0 ? PlaneCoder::kSplit : PlaneCoder::kTiers;
      if (plan.low_bits > 0) put_number(body, plan.low_bits, 1);
      put_bit_arrays(body, plane, plan.low_bits);
      Bytes high;
      for (const std::byte each : plane) high.push_back(each >> plan.low_bits);
      put_tiers(body, high, plan);
    }
  }
  if (coder == PlaneCoder::kRaw || body.size() > worthwhile_size(count)) {
    coder = PlaneCoder::kRaw;
    body = plane;
  }
  out.push_back(static_cast<std::byte>(coder));
  put_number(out, body.size(), 4);
  put_bytes(out, body);
}

/// How one element differs from the base's.
struct Change {
  Change(std::uint64_t element, std::uint64_t base, ElementLayout layout)
      : exponent(layout.exponent_of(base)) {
    const std::uint64_t sign = std::uint64_t{1} << (layout.bits() - 1);
    has_flipped = layout.exponent_bits > 0 && ((element ^ base) & sign) != 0;
    const std::uint64_t difference = (has_flipped ? element ^ sign : element) - base;
    const bool is_negative = (difference & sign) != 0;
    const std::uint64_t size = low_part(is_negative ? 0 - difference : difference, layout.bits());
    length = std::bit_width(size);
    field = is_negative ? size : size - std::bit_floor(size);
  }

  std::uint32_t exponent;
  bool has_flipped;
  std::uint32_t length;
  std::uint64_t field;
};

std::uint32_t pivot_for(const std::vector<Change>& changes, ElementLayout layout) {
  std::vector<std::uint16_t> exponents;
  std::vector<std::uint8_t> lengths;
  for (std::size_t i = 0; i < changes.size(); i += change_sample_step(changes.size())) {
    exponents.push_back(changes[i].exponent);
    lengths.push_back(changes[i].length);
  }
  return choose_pivot(layout, lengths.size(), exponents.data(), lengths.data());
}

}  // namespace

std::optional<Bytes> encode_planes(ByteSpan bytes, ElementLayout layout) {
  if (bytes.size() < kSmallestCompressed) return std::nullopt;
  const std::size_t count = bytes.size() / layout.width;
  Bytes out;
  put_number(out, layout.width, 1);
  for (std::size_t k = 0; k < layout.width; ++k) {
    Bytes plane;
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint64_t element = number_at(bytes, i, layout.width);
      put_number(plane, (element << 1 | element >> (layout.bits() - 1)) >> 8 * k, 1);
    }
    put_plane(out, plane, k + 1 == layout.width ? layout.bits_below_exponent() : 0, true);
  }
  put_bytes(out, bytes.subspan(count * layout.width));
  if (out.size() > worthwhile_size(bytes.size())) return std::nullopt;
  return out;
}

std::optional<Bytes> encode_changes(ByteSpan bytes, ByteSpan base, ElementLayout layout) {
  const std::size_t count = bytes.size() / layout.width;
  const auto now = [&](std::size_t i) { return number_at(bytes, i, layout.width); };
  const auto before = [&](std::size_t i) { return number_at(base, i, layout.width); };
  std::vector<Change> changes;
  for (std::size_t i = 0; i < count; ++i) {
    if (now(i) != before(i)) changes.emplace_back(now(i), before(i), layout);
  }
  const std::uint32_t pivot = pivot_for(changes, layout);
  const std::uint32_t classes = choose_classes(count, changes.size(), pivot);

  std::vector<Bits> flags(classes);
  for (std::size_t i = 0; i < count; ++i) {
    flags[class_of(classes, pivot, layout.exponent_of(before(i)))].push_back(now(i) != before(i));
  }
  Bytes symbols;
  Bits fields;
  for (const Change& change : changes) {
    const std::uint32_t surprise = change.length - expected_bits(layout, pivot, change.exponent);
    put_number(symbols, surprise % kFlipped + (change.has_flipped ? kFlipped : 0), 1);
    put_field(fields, change.field, change.length);
  }

  Bytes out;
  put_number(out, layout.width, 1);
  put_number(out, layout.exponent_bits, 1);
  put_number(out, pivot, 2);
  put_number(out, classes, 1);
  put_number(out, changes.size(), 4);
  for (const Bits& each : flags) {
    put_number(out, each.size(), 4);
    put_flags(out, each);
  }
  put_plane(out, symbols, 0, true);
  put_bytes(out, bytes.subspan(count * layout.width));
  put_bit_array(out, fields);
  if (out.size() > bytes.size()) return std::nullopt;
  return out;
}

}  // namespace tensorcas::kernels::reference
