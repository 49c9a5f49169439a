#include "store/codec/codec.h"

#include <algorithm>
#include <bit>

#include "kernels/cpu/planes.h"

namespace tensorcas {
namespace {

using Effort = ZstdEncoder::Effort;

constexpr std::size_t kSmallestCompressed = 128;

bool is_plane_width(std::size_t width) {
  return std::has_single_bit(width) && width <= kernels::kMaxPlanes;
}

}  // namespace

Elements Elements::of(const DType& dtype) {
  if (dtype == DType::document()) return {1, Kind::kDocument};
  const bool complex = dtype.name.find("complex") != std::string::npos;
  const std::uint32_t width = complex ? dtype.size / 2 : dtype.size;
  if (!is_plane_width(width)) return {};
  const bool floating = complex || dtype.name.find("float") != std::string::npos;
  return {static_cast<std::uint8_t>(width), floating ? Kind::kFloats : Kind::kIntegers};
}

bool Elements::is_valid() const { return is_plane_width(width) && kind <= Kind::kDocument; }

Encoded Encoder::encode(ByteSpan bytes, Elements elements) {
  if (bytes.size() < kSmallestCompressed) return {Codec::kRaw, bytes};
  const MutableByteSpan room(out_.data(), worthwhile_size(bytes.size()));
  if (elements.kind == Elements::Kind::kFloats || elements.width > 1) {
    const ByteSpan planes = encode_planes(bytes, nullptr, elements.width);
    if (planes.size() <= room.size()) return {Codec::kPlanes, planes};
  } else if (const auto size = zstd_.compress(
                 bytes, elements.is_document() ? Effort::kThorough : Effort::kMatches, room)) {
    return {Codec::kZstd, room.first(*size)};
  }
  return {Codec::kRaw, bytes};
}

Encoded Encoder::encode_delta(ByteSpan bytes, ByteSpan base, Elements elements) {
  if (!elements.is_document())
    return {Codec::kDelta, encode_planes(bytes, base.data(), elements.width)};
  const MutableByteSpan room(out_.data(), bytes.size());
  const auto size = zstd_.compress(bytes, Effort::kThorough, room, base);
  return size ? Encoded{Codec::kDictionary, room.first(*size)} : Encoded{Codec::kRaw, bytes};
}

ByteSpan Encoder::encode_planes(ByteSpan bytes, const std::byte* base, std::size_t width) {
  const std::size_t count = bytes.size() / width;
  kernels::split_planes(bytes.data(), base, count, width, planes_.data());
  std::byte* out = out_.data();
  *out++ = static_cast<std::byte>(width);
  for (std::size_t k = 0; k < width; ++k) {
    out = plane_.encode({planes_.data() + k * count, count}, out);
  }
  const ByteSpan tail = bytes.subspan(count * width);
  return {out_.data(), std::copy(tail.begin(), tail.end(), out)};
}

ByteSpan Decoder::decode(const Encoded& encoded, std::size_t size, ByteSpan base, std::byte* room) {
  const MutableByteSpan out(room != nullptr ? room : out_.data(), size);
  switch (encoded.codec) {
    case Codec::kRaw:
      if (encoded.bytes.size() != size) throw CorruptError("its length is wrong");
      return encoded.bytes;
    case Codec::kZstd:
      zstd_.decompress(encoded.bytes, out);
      return out;
    case Codec::kDictionary:
      zstd_.decompress(encoded.bytes, out, base);
      return out;
    case Codec::kPlanes:
      decode_planes(encoded.bytes, nullptr, out);
      return out;
    case Codec::kDelta:
      if (base.size() != size) throw CorruptError("its base has another length");
      decode_planes(encoded.bytes, base.data(), out);
      return out;
  }
  refuse_newer("codec " + std::to_string(static_cast<int>(encoded.codec)));
}

void Decoder::decode_planes(ByteSpan encoded, const std::byte* base, MutableByteSpan out) {
  WireReader in(encoded, "its table of planes");
  const std::size_t width = in.get<std::uint8_t>();
  in.expect(is_plane_width(width), "the width is invalid");
  const std::size_t count = out.size() / width;

  kernels::Planes planes{};
  for (std::size_t k = 0; k < width; ++k) {
    planes[k] = plane_.decode(in, {planes_.data() + k * count, count});
  }
  kernels::join_planes(planes, base, count, width, out.data());
  const ByteSpan tail = in.raw(out.size() % width);
  std::copy(tail.begin(), tail.end(), out.data() + count * width);
  in.expect_end();
}

}  // namespace tensorcas
