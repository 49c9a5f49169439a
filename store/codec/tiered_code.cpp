#include "store/codec/tiered_code.h"

#include <algorithm>

#include "support/wire.h"

namespace tensorcas {
namespace {

using kernels::bit_array_size;
using kernels::Tier;

constexpr std::size_t kMaxTiers = 32;

}  // namespace

TieredCode TieredCode::for_sample(const Sample& sample, std::size_t count) {
  // The best way to code the symbols from each rank on: as raw bytes, or with a tier of some width.
  struct Choice {
    float cost = 0;
    std::size_t bits = 0;
  };
  const std::size_t ranks = sample.symbols.size();
  // Symbols that the sample missed are rare, but they reach the last tier and are then raw.
  float share = 0.0005F;
  std::vector<Choice> best(ranks + 1, {8 * share});
  for (std::size_t rank = ranks; rank-- > 0;) {
    share += sample.symbols[rank].share;
    best[rank] = {8 * share};
    for (std::size_t bits = 1; bits <= Tier::kMaxBits && rank < kMaxTiers; ++bits) {
      const std::size_t codes = std::size_t{1} << bits;
      const float header = static_cast<float>(8 * codes) / static_cast<float>(count);
      const float cost =
          static_cast<float>(bits) * share + header + best[std::min(ranks, rank + codes - 1)].cost;
      if (cost < best[rank].cost) best[rank] = {cost, bits};
    }
  }

  TieredCode code;
  for (std::size_t rank = 0; rank < ranks && best[rank].bits > 0;) {
    Tier& tier = code.tiers.emplace_back(Tier{best[rank].bits});
    for (std::size_t i = 0; i < tier.escape() && rank < ranks; ++i) {
      tier.symbols[i] = sample.symbols[rank++].value;
    }
    code.bits_per_byte = best[0].cost;
  }
  return code;
}

std::optional<std::size_t> TieredCoder::encode(const TieredCode& code, ByteSpan plane,
                                               MutableByteSpan out) {
  std::size_t used = 0;
  for (const Tier& tier : code.tiers) {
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

void TieredCoder::decode(ByteSpan encoded, MutableByteSpan plane) {
  struct Stored {
    Tier tier;
    const std::byte* codes = nullptr;
    std::size_t count = 0;
  };
  WireReader in(encoded, "a plane");
  std::vector<Stored> tiers;
  std::size_t count = plane.size();
  while (const std::size_t bits = in.get<std::uint8_t>()) {
    in.expect(bits <= Tier::kMaxBits && tiers.size() < kMaxTiers, "its tiers are invalid");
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
}

}  // namespace tensorcas
