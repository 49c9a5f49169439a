#include "store/codec.h"

#define ZSTD_STATIC_LINKING_ONLY  // For the name of one parameter, which every build accepts.
#include <zstd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "kernels/cpu/planes.h"
#include "store/wire.h"
#include "tensorcas/address.h"

namespace tensorcas {
namespace {

constexpr std::size_t kSmallestCompressed = 128;
/// zstd wants room for a whole block before it starts, and planes add their lengths.
constexpr std::size_t kEncodedCapacity = ZSTD_COMPRESSBOUND(kChunkSize) + 64;

bool pays(std::size_t encoded, std::size_t raw) { return encoded < raw - raw / 32; }

enum class Texture { kNoise, kSkewed, kRuns };

/// Judges a plane from a sample, which costs far less than trying to compress it.
Texture texture_of(ByteSpan plane) {
  constexpr std::size_t kSamples = 512;
  if (plane.size() < 2) return Texture::kNoise;
  // An odd step, so that samples do not all fall in one column of a matrix.
  const std::size_t step = (plane.size() / kSamples) | 1;
  std::array<std::uint16_t, 256> seen{};
  std::size_t samples = 0;
  std::size_t equal_pairs = 0;
  std::size_t repeats = 0;
  for (std::size_t i = 1; i < plane.size(); i += step, ++samples) {
    equal_pairs += seen[std::to_integer<std::size_t>(plane[i])]++;
    repeats += plane[i] == plane[i - 1] ? 1 : 0;
  }
  if (4 * repeats > 3 * samples) return Texture::kRuns;
  // In noise, one pair in 256 is equal.
  const std::size_t pairs = samples * (samples - 1) / 2;
  return equal_pairs * 200 > pairs ? Texture::kSkewed : Texture::kNoise;
}

}  // namespace

Elements Elements::of(const DType& dtype) {
  const bool complex = dtype.name.find("complex") != std::string::npos;
  const std::uint32_t width = complex ? dtype.size / 2 : dtype.size;
  if (!std::has_single_bit(width) || width > kernels::kMaxPlanes) return {};
  return {static_cast<std::uint8_t>(width),
          complex || dtype.name.find("float") != std::string::npos};
}

Scratchpad::Scratchpad(std::size_t size)
    : memory_(static_cast<std::byte*>(std::aligned_alloc(64, (size + 63) / 64 * 64)), std::free) {
  if (!memory_) throw std::bad_alloc();
}

Encoder::Encoder()
    : zstd_(ZSTD_createCCtx(), ZSTD_freeCCtx), planes_(kChunkSize), out_(kEncodedCapacity) {
  if (!zstd_) throw std::bad_alloc();
  ZSTD_CCtx_setParameter(zstd_.get(), ZSTD_c_literalCompressionMode, ZSTD_ps_enable);
}

Encoded Encoder::encode(ByteSpan bytes, Elements elements) {
  if (bytes.size() < kSmallestCompressed) return {Codec::kRaw, bytes};
  if (elements.floating || elements.width > 1) {
    const std::size_t size = encode_planes(bytes, elements.width);
    if (pays(size, bytes.size())) return {Codec::kPlanes, {out_.data(), size}};
  } else if (const auto size = compress(bytes, Effort::kMatches, out_.data())) {
    return {Codec::kZstd, {out_.data(), *size}};
  }
  return {Codec::kRaw, bytes};
}

std::optional<std::size_t> Encoder::compress(ByteSpan bytes, Effort effort, std::byte* out) {
  // On exponents the match finder costs time and space. At a very negative level it skips nearly
  // everything, which leaves the Huffman coder.
  constexpr int kHuffmanOnly = -16384;
  ZSTD_CCtx_reset(zstd_.get(), ZSTD_reset_session_only);
  ZSTD_CCtx_setParameter(zstd_.get(), ZSTD_c_compressionLevel,
                         effort == Effort::kMatches ? 1 : kHuffmanOnly);
  const auto room = static_cast<std::size_t>(out_.data() + kEncodedCapacity - out);
  const std::size_t size = ZSTD_compress2(zstd_.get(), out, room, bytes.data(), bytes.size());
  if (ZSTD_isError(size) != 0 || !pays(size, bytes.size())) return std::nullopt;
  return size;
}

std::size_t Encoder::encode_planes(ByteSpan bytes, std::size_t width) {
  const std::size_t count = bytes.size() / width;
  kernels::split_planes(bytes.data(), count, width, planes_.data());

  std::byte* out = out_.data();
  *out++ = static_cast<std::byte>(width);
  for (std::size_t k = 0; k < width; ++k) {
    const ByteSpan plane(planes_.data() + k * count, count);
    std::byte* body = out + sizeof(std::uint32_t);
    std::optional<std::size_t> compressed;
    if (const Texture texture = texture_of(plane); texture != Texture::kNoise) {
      compressed = compress(
          plane, texture == Texture::kRuns ? Effort::kMatches : Effort::kEntropyOnly, body);
    }
    if (!compressed) std::memcpy(body, plane.data(), count);
    const auto size = static_cast<std::uint32_t>(compressed.value_or(count));
    std::memcpy(out, &size, sizeof size);
    out = body + size;
  }
  const ByteSpan tail = bytes.subspan(count * width);
  return std::copy(tail.begin(), tail.end(), out) - out_.data();
}

Decoder::Decoder()
    : zstd_(ZSTD_createDCtx(), ZSTD_freeDCtx), planes_(kChunkSize), out_(kChunkSize) {
  if (!zstd_) throw std::bad_alloc();
}

ByteSpan Decoder::decode(const Encoded& encoded, std::size_t size) {
  const MutableByteSpan out(out_.data(), size);
  switch (encoded.codec) {
    case Codec::kRaw:
      if (encoded.bytes.size() != size) throw CorruptError("its length is wrong");
      return encoded.bytes;
    case Codec::kZstd:
      decompress(encoded.bytes, out);
      return out;
    case Codec::kPlanes:
      decode_planes(encoded.bytes, out);
      return out;
  }
  refuse_newer("codec " + std::to_string(static_cast<int>(encoded.codec)));
}

void Decoder::decompress(ByteSpan frame, MutableByteSpan out) {
  if (ZSTD_decompressDCtx(zstd_.get(), out.data(), out.size(), frame.data(), frame.size()) !=
      out.size()) {
    throw CorruptError("it does not decompress");
  }
}

void Decoder::decode_planes(ByteSpan encoded, MutableByteSpan out) {
  WireReader in(encoded, "its table of planes");
  const std::size_t width = in.get<std::uint8_t>();
  in.expect(std::has_single_bit(width) && width <= kernels::kMaxPlanes, "the width is invalid");
  const std::size_t count = out.size() / width;

  kernels::Planes planes{};
  for (std::size_t k = 0; k < width; ++k) {
    const ByteSpan stored = in.sized();
    planes[k] = stored.data();
    if (stored.size() != count) {
      decompress(stored, {planes_.data() + k * count, count});
      planes[k] = planes_.data() + k * count;
    }
  }
  kernels::join_planes(planes, count, width, out.data());
  const ByteSpan tail = in.raw(out.size() % width);
  std::copy(tail.begin(), tail.end(), out.data() + count * width);
  in.expect_end();
}

}  // namespace tensorcas
