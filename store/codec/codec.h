#pragma once

#include <cstdint>

#include "store/codec/tiered_code.h"
#include "store/codec/zstd.h"
#include "store/scratchpad.h"
#include "tensorcas/tensor.h"

namespace tensorcas {

enum class Codec : std::uint8_t { kRaw = 0, kZstd = 1, kPlanes = 2 };

/// What a codec needs to know about the elements of a chunk.
struct Elements {
  std::uint8_t width = 1;  ///< 1, 2, 4 or 8.
  bool floating = false;

  static Elements of(const DType& dtype);
};

struct Encoded {
  Codec codec = Codec::kRaw;
  ByteSpan bytes{};
};

/// Encodes objects of at most kChunkSize bytes. One for each thread.
class Encoder {
 public:
  /// Falls back to raw, which is `bytes` itself, if compression saves too little. The result is
  /// valid until the next call.
  Encoded encode(ByteSpan bytes, Elements elements);

 private:
  ByteSpan encode_planes(ByteSpan bytes, std::size_t width);
  /// Returns the end of what it wrote.
  std::byte* encode_plane(ByteSpan plane, std::byte* out);

  ZstdEncoder zstd_;
  TieredCoder tiers_;
  Scratchpad planes_{kChunkSize};
  Scratchpad out_{kChunkSize + 64};  // Raw planes and their headers.
};

/// One for each thread.
class Decoder {
 public:
  /// Returns `size` bytes, at most kChunkSize, that are valid until the next call. Throws
  /// CorruptError if the encoding is malformed; the caller still has to check the checksum.
  ByteSpan decode(const Encoded& encoded, std::size_t size);

 private:
  void decode_planes(ByteSpan encoded, MutableByteSpan out);

  ZstdDecoder zstd_;
  TieredCoder tiers_;
  Scratchpad planes_{kChunkSize};
  Scratchpad out_{kChunkSize};
};

}  // namespace tensorcas
