#include "store/codec/tiered_code.h"

#include <algorithm>

#include "support/wire.h"

namespace tensorcas {
namespace {

using kernels::bit_array_size;
using kernels::Tier;

}  // namespace

std::optional<std::size_t> TieredCoder::encode(const kernels::TierPlan& plan, ByteSpan plane,
                                               MutableByteSpan out) {
  std::size_t used = 0;
  if (plan.low_bits > 0) {
    used = 1 + plan.low_bits * bit_array_size(plane.size());
    if (used > out.size()) return std::nullopt;
    out[0] = static_cast<std::byte>(plan.low_bits);
    kernels::split_low_bits(plane.data(), plane.size(), plan.low_bits, out.data() + 1,
                            escaped_[0].data());
    plane = {escaped_[0].data(), plane.size()};
  }
  const std::uint8_t* symbols = plan.symbols;
  for (const std::size_t bits : std::span(plan.bits, plan.tiers)) {
    Tier tier{bits};
    std::copy_n(symbols, tier.escape(), tier.symbols.data());
    symbols += tier.escape();
    const std::size_t codes_at = used + 1 + tier.escape();
    const std::size_t end = codes_at + tier.bits * bit_array_size(plane.size());
    if (end > out.size()) return std::nullopt;
    out[used] = static_cast<std::byte>(tier.bits);
    std::memcpy(&out[used + 1], tier.symbols.data(), tier.escape());
    plane = {escaped_[0].data(), kernels::encode_tier(tier, plane.data(), plane.size(),
                                                      out.data() + codes_at, escaped_[0].data())};
    used = end;
  }
  if (used + 1 + plane.size() > out.size()) return std::nullopt;
  out[used++] = std::byte{0};
  std::copy(plane.begin(), plane.end(), out.data() + used);
  return used + plane.size();
}

void TieredCoder::decode(ByteSpan encoded, bool is_split, MutableByteSpan plane) {
  struct Stored {
    Tier tier;
    const std::byte* codes = nullptr;
    std::size_t count = 0;
  };
  WireReader in(encoded, "a plane");
  const std::size_t low_bits = is_split ? in.get<std::uint8_t>() : 0;
  in.expect(is_split == (low_bits > 0) && low_bits <= Tier::kMaxBits, "its split is invalid");
  const ByteSpan low = in.raw(low_bits * bit_array_size(plane.size()));
  std::vector<Stored> tiers;
  std::size_t count = plane.size();
  while (const std::size_t bits = in.get<std::uint8_t>()) {
    in.expect(bits <= Tier::kMaxBits && tiers.size() < kernels::kMostTiers,
              "its tiers are invalid");
    Stored& stored = tiers.emplace_back(Stored{{bits}, nullptr, count});
    std::memcpy(stored.tier.symbols.data(), in.raw(stored.tier.escape()).data(),
                stored.tier.escape());
    stored.codes = in.raw(bits * bit_array_size(count)).data();
    count = kernels::count_escapes(stored.tier, stored.codes, count);
  }
  const ByteSpan raw = in.raw(count);
  in.expect_end();

  const auto output_of = [&](std::size_t tier) {
    return tier == 0 ? plane.data() : escaped_[tier % 2].data();
  };
  std::copy(raw.begin(), raw.end(), output_of(tiers.size()));
  for (std::size_t i = tiers.size(); i-- > 0;) {
    kernels::decode_tier(tiers[i].tier, tiers[i].codes, tiers[i].count, output_of(i + 1),
                         output_of(i));
  }
  if (is_split) kernels::join_low_bits(low.data(), plane.size(), low_bits, plane.data());
}

}  // namespace tensorcas
