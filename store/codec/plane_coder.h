#pragma once

// One byte plane as it is stored: the coder that suits it, a length, and the coded bytes.

#include "store/codec/tiered_code.h"
#include "store/codec/zstd.h"
#include "support/wire.h"

namespace tensorcas {

/// A stored plane is at most this much longer than a raw one.
inline constexpr std::size_t kPlaneHeaderSize = 5;

/// The most that compressed bytes may take. Saving less is not worth the time to decode.
constexpr std::size_t worthwhile_size(std::size_t raw) { return raw - raw / 32 - 1; }

/// The gaps and values of a sparse plane.
struct Exceptions {
  static constexpr std::size_t kMost = kChunkSize / 4;

  AlignedBuffer gaps{kMost};
  AlignedBuffer values{kMost};
};

/// One for each thread.
class PlaneEncoder {
 public:
  explicit PlaneEncoder(ZstdEncoder& zstd) : zstd_(zstd) {}

  /// Returns the end of what it wrote.
  std::byte* encode(ByteSpan plane, std::byte* out);

 private:
  std::byte* encode_dense(ByteSpan plane, const Sample& sample, std::byte* out);
  /// Null, with nothing written, if too many bytes are not the fill.
  std::byte* encode_sparse(ByteSpan plane, std::byte fill, std::byte* out);

  ZstdEncoder& zstd_;
  TieredCoder tiers_;
  Exceptions exceptions_;
};

/// One for each thread.
class PlaneDecoder {
 public:
  explicit PlaneDecoder(ZstdDecoder& zstd) : zstd_(zstd) {}

  /// Returns where the plane is: in `room`, which has its size, or in the input.
  const std::byte* decode(WireReader& in, MutableByteSpan room, bool may_be_sparse = true);

 private:
  void decode_sparse(ByteSpan stored, MutableByteSpan plane);

  ZstdDecoder& zstd_;
  TieredCoder tiers_;
  Exceptions exceptions_;
};

}  // namespace tensorcas
