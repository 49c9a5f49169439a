#include "store/codec/plane_coder.h"

#include <algorithm>

#include "kernels/cpu/sparse.h"

namespace tensorcas {
namespace {

using Effort = ZstdEncoder::Effort;
using kernels::kPlaneHeaderSize;
using kernels::PlaneCoder;

/// Writes a tag and a 32-bit number, and returns their end.
template <class Tag>
std::byte* put_header(Tag tag, std::size_t number, std::byte* out) {
  return put_value(static_cast<std::uint32_t>(number), put_value(tag, out));
}

std::byte* put_raw(ByteSpan plane, std::byte* out) {
  return std::copy(plane.begin(), plane.end(), put_header(PlaneCoder::kRaw, plane.size(), out));
}

/// Whether nearly all bytes equal their neighbour.
bool has_runs(const Sample& sample, bool is_of_floats) {
  const std::uint32_t runs = sample.ranking.samples - sample.equal_neighbours;
  return runs * (is_of_floats ? 32 : 4) < sample.ranking.samples;
}

/// Whether an entropy coder would take much less than the plan.
bool fits_badly(const kernels::TierPlan& plan, const Sample& sample, std::size_t count,
                std::size_t float_width) {
  if (sample.ranking.is_noise()) return false;
  const float bits_paid_for_speed = 0.2F + 0.2F * static_cast<float>(float_width);
  const float bits =
      static_cast<float>(plan.cost) / static_cast<float>(2 * count * sample.ranking.samples);
  return bits > std::max(sample.entropy(), 1.0F) + bits_paid_for_speed;
}

}  // namespace

std::byte* PlaneEncoder::encode(ByteSpan plane, const PlaneOptions& options, std::byte* out) {
  if (plane.size() < kernels::kSmallestCodedPlane) return put_raw(plane, out);
  const Sample sample(plane);
  return sample.ranking.has_fill()
             ? encode_filled(plane, std::byte{sample.ranking.symbols[0]}, options, out)
             : encode_without_fill(plane, sample, options, out);
}

std::byte* PlaneEncoder::encode_without_fill(ByteSpan plane, const Sample& sample,
                                             const PlaneOptions& options, std::byte* out) {
  const MutableByteSpan room(out + kPlaneHeaderSize, kernels::worthwhile_size(plane.size()));
  const kernels::TierPlan plan = kernels::choose_tiers(sample.histogram.data(), sample.ranking,
                                                       plane.size(), options.low_bits);
  PlaneCoder coder = PlaneCoder::kZstd;
  std::optional<std::size_t> size;
  if (options.zstd != nullptr && has_runs(sample, options.float_width > 0)) {
    size = options.zstd->compress(plane, Effort::kMatches, room);
  } else if (options.zstd != nullptr &&
             fits_badly(plan, sample, plane.size(), options.float_width)) {
    size = options.zstd->compress(plane, Effort::kEntropyOnly, room);
  } else if (plan.tiers > 0) {
    coder = plan.low_bits > 0 ? PlaneCoder::kSplit : PlaneCoder::kTiers;
    size = tiers_.encode(plan, plane, room);
  }
  return size ? put_header(coder, *size, out) + *size : put_raw(plane, out);
}

std::byte* PlaneEncoder::encode_filled(ByteSpan plane, std::byte fill, PlaneOptions options,
                                       std::byte* out) {
  kernels::flag_other_bytes(plane.data(), fill, plane.size(), flags_.words());
  const ByteSpan others(others_.data(), kernels::pack_flagged(plane.data(), flags_.words(),
                                                              plane.size(), 1, others_.data()));
  std::byte* body = out + kPlaneHeaderSize;
  std::byte* end =
      flag_encoder_.encode(flags_.words(), plane.size(), put_header(fill, others.size(), body));
  options.low_bits = 0;
  end = others.size() < kernels::kSmallestCodedPlane
            ? put_raw(others, end)
            : encode_without_fill(others, Sample(others), options, end);
  if (end - body > kernels::worthwhile_size(plane.size())) return put_raw(plane, out);
  put_header(PlaneCoder::kFilled, end - body, out);
  return end;
}

bool skip_open_plane(WireReader& in, std::size_t count) {
  auto coder = in.get<PlaneCoder>();
  WireReader body(in.sized(), "a plane");
  if (coder == PlaneCoder::kFilled) {
    body.raw(kPlaneHeaderSize);
    const StoredFlags skipped(body, count);
    coder = body.get<PlaneCoder>();
  }
  return coder != PlaneCoder::kZstd && coder != PlaneCoder::kSparse;
}

const std::byte* PlaneDecoder::decode(WireReader& in, MutableByteSpan room, PlaneCoder highest) {
  const auto coder = in.get<PlaneCoder>();
  const ByteSpan stored = in.sized();
  in.expect(coder <= highest, "a plane is invalid");
  if (coder == PlaneCoder::kZstd) {
    zstd_.decompress(stored, room);
  } else if (coder == PlaneCoder::kTiers || coder == PlaneCoder::kSplit) {
    tiers_.decode(stored, coder == PlaneCoder::kSplit, room);
  } else if (coder == PlaneCoder::kFilled) {
    decode_filled(stored, room);
  } else if (coder == PlaneCoder::kSparse) {
    decode_sparse(stored, room);
  } else {
    in.expect(stored.size() == room.size(), "a plane is invalid");
    return stored.data();
  }
  return room.data();
}

void PlaneDecoder::decode_filled(ByteSpan stored, MutableByteSpan plane) {
  WireReader in(stored, "a filled plane");
  const std::byte fill{in.get<std::uint8_t>()};
  const std::size_t count = in.get<std::uint32_t>();
  StoredFlags(in, plane.size()).decode(flags_.words());
  in.expect(kernels::count_flags(flags_.words(), plane.size()).ones == count, "its count is wrong");
  const std::byte* others = decode(in, {others_.data(), count}, PlaneCoder::kTiers);
  in.expect_end();
  std::ranges::fill(plane, fill);
  if (count == 0) return;
  if (others != others_.data()) std::copy_n(others, count, others_.data());  // For the slack.
  kernels::spread_flagged(others_.data(), flags_.words(), plane.size(), 1, plane.data());
}

void PlaneDecoder::decode_sparse(ByteSpan stored, MutableByteSpan plane) {
  WireReader in(stored, "a sparse plane");
  const std::byte fill{in.get<std::uint8_t>()};
  const std::size_t pairs = in.get<std::uint32_t>();
  in.expect(pairs <= kChunkSize / 4, "it has too many pairs");
  const std::byte* gaps = decode(in, {others_.data(), pairs}, PlaneCoder::kTiers);
  const std::byte* values = decode(in, {others_.data() + pairs, pairs}, PlaneCoder::kTiers);
  in.expect_end();
  in.expect(kernels::apply_exceptions(fill, pairs, gaps, values, plane), "it is too long");
}

}  // namespace tensorcas
