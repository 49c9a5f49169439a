#include "store/codec/plane_coder.h"

#include <algorithm>

#include "kernels/cpu/sparse.h"

namespace tensorcas {
namespace {

using Effort = ZstdEncoder::Effort;

enum class Coder : std::uint8_t { kRaw = 0, kZstd = 1, kTiers = 2, kSparse = 3 };

/// Smaller planes cannot pay for a coder's tables.
constexpr std::size_t kSmallestCoded = 16;

/// Writes a tag and a 32-bit number, and returns their end.
template <class Tag>
std::byte* put_header(Tag tag, std::size_t number, std::byte* out) {
  const auto narrow = static_cast<std::uint32_t>(number);
  *out = static_cast<std::byte>(tag);
  std::memcpy(out + 1, &narrow, sizeof narrow);
  return out + kPlaneHeaderSize;
}

}  // namespace

std::byte* PlaneEncoder::encode(ByteSpan plane, std::byte* out) {
  constexpr float kShareOfASparseFill = 0.85F;
  const Sample sample(plane);
  if (!sample.symbols.empty() && sample.symbols.front().share >= kShareOfASparseFill) {
    std::byte* end = encode_sparse(plane, std::byte{sample.symbols.front().value}, out);
    if (end != nullptr) return end;
  }
  return encode_dense(plane, sample, out);
}

std::byte* PlaneEncoder::encode_dense(ByteSpan plane, const Sample& sample, std::byte* out) {
  constexpr float kRepeatsThatWantMatches = 0.75F;
  constexpr float kBitsPaidForSpeed = 0.2F;
  Coder coder = Coder::kZstd;
  std::optional<std::size_t> size;
  if (plane.size() >= kSmallestCoded) {
    const MutableByteSpan room(out + kPlaneHeaderSize, worthwhile_size(plane.size()));
    if (sample.repeats > kRepeatsThatWantMatches) {
      size = zstd_.compress(plane, Effort::kMatches, room);
    } else if (!sample.symbols.empty()) {
      const TieredCode code = TieredCode::for_sample(sample, plane.size());
      if (code.bits_per_byte <= std::max(sample.entropy, 1.0F) + kBitsPaidForSpeed) {
        coder = Coder::kTiers;
        size = tiers_.encode(code, plane, room);
      } else {
        size = zstd_.compress(plane, Effort::kEntropyOnly, room);
      }
    }
  }
  if (size) return put_header(coder, *size, out) + *size;
  return std::copy(plane.begin(), plane.end(), put_header(Coder::kRaw, plane.size(), out));
}

std::byte* PlaneEncoder::encode_sparse(ByteSpan plane, std::byte fill, std::byte* out) {
  // Half the plane for the pairs leaves room for three headers.
  if (plane.size() < 2 * kSmallestCoded) return nullptr;
  const auto pairs = kernels::find_exceptions(plane, fill, plane.size() / 4,
                                              exceptions_.gaps.data(), exceptions_.values.data());
  if (!pairs) return nullptr;
  std::byte* body = out + kPlaneHeaderSize;
  std::byte* end = put_header(fill, *pairs, body);
  for (const AlignedBuffer* each : {&exceptions_.gaps, &exceptions_.values}) {
    const ByteSpan half(each->data(), *pairs);
    end = encode_dense(half, Sample(half), end);
  }
  put_header(Coder::kSparse, end - body, out);
  return end;
}

const std::byte* PlaneDecoder::decode(WireReader& in, MutableByteSpan room, bool may_be_sparse) {
  const auto coder = in.get<Coder>();
  const ByteSpan stored = in.sized();
  if (coder == Coder::kZstd) {
    zstd_.decompress(stored, room);
  } else if (coder == Coder::kTiers) {
    tiers_.decode(stored, room);
  } else if (coder == Coder::kSparse && may_be_sparse) {
    decode_sparse(stored, room);
  } else {
    in.expect(coder == Coder::kRaw && stored.size() == room.size(), "a plane is invalid");
    return stored.data();
  }
  return room.data();
}

void PlaneDecoder::decode_sparse(ByteSpan stored, MutableByteSpan plane) {
  WireReader in(stored, "a sparse plane");
  const std::byte fill{in.get<std::uint8_t>()};
  const std::size_t pairs = in.get<std::uint32_t>();
  in.expect(pairs <= Exceptions::kMost, "it has too many pairs");
  const std::byte* gaps = decode(in, {exceptions_.gaps.data(), pairs}, false);
  const std::byte* values = decode(in, {exceptions_.values.data(), pairs}, false);
  in.expect_end();
  in.expect(kernels::apply_exceptions(fill, pairs, gaps, values, plane), "it is too long");
}

}  // namespace tensorcas
