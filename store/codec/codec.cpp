#include "store/codec/codec.h"

#include <algorithm>
#include <bit>

#include "kernels/cpu/planes.h"
#include "store/wire.h"

namespace tensorcas {
namespace {

using Effort = ZstdEncoder::Effort;

enum class PlaneCoder : std::uint8_t { kRaw = 0, kZstd = 1, kTiers = 2 };

constexpr std::size_t kSmallestCompressed = 128;

/// Saving less is not worth the time to decode.
std::size_t worthwhile_size(std::size_t raw) { return raw - raw / 32 - 1; }

}  // namespace

Elements Elements::of(const DType& dtype) {
  const bool complex = dtype.name.find("complex") != std::string::npos;
  const std::uint32_t width = complex ? dtype.size / 2 : dtype.size;
  if (!std::has_single_bit(width) || width > kernels::kMaxPlanes) return {};
  return {static_cast<std::uint8_t>(width),
          complex || dtype.name.find("float") != std::string::npos};
}

Encoded Encoder::encode(ByteSpan bytes, Elements elements) {
  if (bytes.size() < kSmallestCompressed) return {Codec::kRaw, bytes};
  const MutableByteSpan room(out_.data(), worthwhile_size(bytes.size()));
  if (elements.floating || elements.width > 1) {
    const ByteSpan planes = encode_planes(bytes, elements.width);
    if (planes.size() <= room.size()) return {Codec::kPlanes, planes};
  } else if (const auto size = zstd_.compress(bytes, Effort::kMatches, room)) {
    return {Codec::kZstd, room.first(*size)};
  }
  return {Codec::kRaw, bytes};
}

ByteSpan Encoder::encode_planes(ByteSpan bytes, std::size_t width) {
  const std::size_t count = bytes.size() / width;
  kernels::split_planes(bytes.data(), count, width, planes_.data());
  std::byte* out = out_.data();
  *out++ = static_cast<std::byte>(width);
  for (std::size_t k = 0; k < width; ++k)
    out = encode_plane({planes_.data() + k * count, count}, out);
  const ByteSpan tail = bytes.subspan(count * width);
  return {out_.data(), std::copy(tail.begin(), tail.end(), out)};
}

std::byte* Encoder::encode_plane(ByteSpan plane, std::byte* out) {
  constexpr float kRepeatsThatWantMatches = 0.75F;
  constexpr float kBitsPaidForSpeed = 0.2F;
  std::byte* body = out + sizeof(PlaneCoder) + sizeof(std::uint32_t);
  const MutableByteSpan room(body, worthwhile_size(plane.size()));

  const Sample sample(plane);
  PlaneCoder coder = PlaneCoder::kZstd;
  std::optional<std::size_t> size;
  if (sample.repeats > kRepeatsThatWantMatches) {
    size = zstd_.compress(plane, Effort::kMatches, room);
  } else if (!sample.symbols.empty()) {
    const TieredCode code = TieredCode::for_sample(sample, plane.size());
    if (code.bits_per_byte <= std::max(sample.entropy, 1.0F) + kBitsPaidForSpeed) {
      coder = PlaneCoder::kTiers;
      size = tiers_.encode(code, plane, room);
    } else {
      size = zstd_.compress(plane, Effort::kEntropyOnly, room);
    }
  }
  if (!size) {
    coder = PlaneCoder::kRaw;
    std::memcpy(body, plane.data(), plane.size());
  }
  const auto stored = static_cast<std::uint32_t>(size.value_or(plane.size()));
  *out = static_cast<std::byte>(coder);
  std::memcpy(out + sizeof coder, &stored, sizeof stored);
  return body + stored;
}

ByteSpan Decoder::decode(const Encoded& encoded, std::size_t size) {
  const MutableByteSpan out(out_.data(), size);
  switch (encoded.codec) {
    case Codec::kRaw:
      if (encoded.bytes.size() != size) throw CorruptError("its length is wrong");
      return encoded.bytes;
    case Codec::kZstd:
      zstd_.decompress(encoded.bytes, out);
      return out;
    case Codec::kPlanes:
      decode_planes(encoded.bytes, out);
      return out;
  }
  refuse_newer("codec " + std::to_string(static_cast<int>(encoded.codec)));
}

void Decoder::decode_planes(ByteSpan encoded, MutableByteSpan out) {
  WireReader in(encoded, "its table of planes");
  const std::size_t width = in.get<std::uint8_t>();
  in.expect(std::has_single_bit(width) && width <= kernels::kMaxPlanes, "the width is invalid");
  const std::size_t count = out.size() / width;

  kernels::Planes planes{};
  for (std::size_t k = 0; k < width; ++k) {
    const auto coder = in.get<PlaneCoder>();
    const ByteSpan stored = in.sized();
    const MutableByteSpan plane(planes_.data() + k * count, count);
    planes[k] = plane.data();
    if (coder == PlaneCoder::kZstd) {
      zstd_.decompress(stored, plane);
    } else if (coder == PlaneCoder::kTiers) {
      tiers_.decode(stored, plane);
    } else {
      in.expect(coder == PlaneCoder::kRaw && stored.size() == count, "a plane is invalid");
      planes[k] = stored.data();
    }
  }
  kernels::join_planes(planes, count, width, out.data());
  const ByteSpan tail = in.raw(out.size() % width);
  std::copy(tail.begin(), tail.end(), out.data() + count * width);
  in.expect_end();
}

}  // namespace tensorcas
