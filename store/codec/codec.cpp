#include "store/codec/codec.h"

#include <algorithm>
#include <bit>

#include "kernels/cpu/planes.h"
#include "support/unless_damaged.h"

namespace tensorcas {
namespace {

using Effort = ZstdEncoder::Effort;

bool is_plane_width(std::size_t width) {
  return std::has_single_bit(width) && width <= kernels::kMaxPlanes;
}

}  // namespace

Elements Elements::of(const DType& dtype) {
  if (dtype == DType::document()) return {1, Kind::kDocument};
  const bool complex = dtype.name.find("complex") != std::string::npos;
  const std::uint32_t width = complex ? dtype.size / 2 : dtype.size;
  if (!is_plane_width(width)) return {};
  const auto has = [&](const char* part) { return dtype.name.find(part) != std::string::npos; };
  // The one has no sign, and the other has two numbers in each byte.
  const bool floating = complex || (has("float") && !has("e8m0") && !has("e2m1"));
  const bool is_half = has("e5m2") || (width == 2 && !has("bfloat"));
  const Kind floats = is_half ? Kind::kHalfFloats : Kind::kFloats;
  return {static_cast<std::uint8_t>(width), floating ? floats : Kind::kIntegers};
}

bool Elements::is_valid() const { return is_plane_width(width) && kind <= Kind::kHalfFloats; }

kernels::ElementLayout Elements::layout() const {
  if (kind == Kind::kHalfFloats) return {width, 5};
  if (kind != Kind::kFloats) return {width, 0};
  if (width == 1) return {width, 4};
  return width == 8 ? kernels::ElementLayout{width, 11} : kernels::ElementLayout{width, 8};
}

bool is_open(const Encoded& encoded, std::size_t size) {
  if (encoded.codec != Codec::kPlanes)
    return encoded.codec == Codec::kRaw || encoded.codec == Codec::kChanges;
  return unless_damaged([&] {
           WireReader in(encoded.bytes, "its table of planes");
           const std::size_t width = in.get<std::uint8_t>();
           for (std::size_t k = 0; k < width; ++k) {
             if (!skip_open_plane(in, size / width)) return false;
           }
           return true;
         })
      .value_or(false);
}

Encoded Encoder::encode(ByteSpan bytes, Elements elements) {
  if (bytes.size() < kernels::kSmallestCompressed) return {Codec::kRaw, bytes};
  const MutableByteSpan room(out_.data(), kernels::worthwhile_size(bytes.size()));
  const kernels::ElementLayout layout = elements.layout();
  if (codecs_ == Codecs::kOpen || layout.exponent_bits > 0 || layout.width > 1) {
    const ByteSpan planes = encode_planes(bytes, layout);
    if (planes.size() <= room.size()) return {Codec::kPlanes, planes};
  } else if (const auto size = zstd_.compress(
                 bytes, elements.is_document() ? Effort::kThorough : Effort::kMatches, room)) {
    return {Codec::kZstd, room.first(*size)};
  }
  return {Codec::kRaw, bytes};
}

Encoded Encoder::encode_delta(ByteSpan bytes, ByteSpan base, Elements elements) {
  const MutableByteSpan room(out_.data(), bytes.size());
  if (codecs_ == Codecs::kAll && elements.is_document()) {
    const auto size = zstd_.compress(bytes, Effort::kThorough, room, base);
    if (size) return {Codec::kDictionary, room.first(*size)};
  } else if (base.size() == bytes.size()) {
    const std::size_t size =
        changes_.encode(bytes, base, elements.layout(), room.data()) - room.data();
    if (size <= room.size()) return {Codec::kChanges, room.first(size)};
  }
  return {Codec::kRaw, bytes};
}

ByteSpan Encoder::encode_planes(ByteSpan bytes, kernels::ElementLayout layout) {
  const std::size_t count = bytes.size() / layout.width;
  kernels::split_planes(bytes.data(), count, layout.width, planes_.data());
  PlaneOptions options{.zstd = codecs_ == Codecs::kAll ? &zstd_ : nullptr,
                       .float_width = layout.exponent_bits > 0 ? layout.width : std::uint8_t{0}};
  std::byte* out = out_.data();
  *out++ = static_cast<std::byte>(layout.width);
  for (std::size_t k = 0; k < layout.width; ++k) {
    if (k + 1 == layout.width) options.low_bits = layout.bits_below_exponent();
    out = plane_.encode({planes_.data() + k * count, count}, options, out);
  }
  const ByteSpan tail = bytes.subspan(count * layout.width);
  return {out_.data(), std::copy(tail.begin(), tail.end(), out)};
}

ByteSpan Decoder::decode(const Encoded& encoded, std::size_t size, ByteSpan base, std::byte* room) {
  const MutableByteSpan out(room != nullptr ? room : out_.data(), size);
  if (!base.empty() && base.data() == out.data() && needs_base(encoded.codec) &&
      encoded.codec != Codec::kChanges) {
    base = base_ = copy_of(base);  // Those codecs cannot work in place.
  }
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
    case Codec::kChanges:
      if (base.size() != size) throw CorruptError("its base has another length");
      if (base.data() != out.data()) std::copy(base.begin(), base.end(), out.data());
      changes_.apply(encoded.bytes, out);
      return out;
    case Codec::kPlaneDelta:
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
