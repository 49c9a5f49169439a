#pragma once

// These classes compress and decompress one object at a time on the host, either whole or as a
// delta, which is its difference from a base. The rest of the store reaches them through
// batch_codec.h.

#include <cstdint>

#include "store/codec/plane_coder.h"
#include "tensorcas/tensor.h"

namespace tensorcas {

enum class Codec : std::uint8_t { kRaw = 0, kZstd = 1, kPlanes = 2, kDelta = 3, kDictionary = 4 };

constexpr bool needs_base(Codec codec) { return codec >= Codec::kDelta; }

/// What a codec needs to know about the elements of a chunk.
struct Elements {
  /// Those of a document, such as code or a pickle, move when something is inserted before them.
  enum class Kind : std::uint8_t { kIntegers = 0, kFloats = 1, kDocument = 2 };

  std::uint8_t width = 1;  ///< 1, 2, 4 or 8.
  Kind kind = Kind::kIntegers;

  static Elements of(const DType& dtype);
  bool is_valid() const;
  bool is_document() const { return kind == Kind::kDocument; }
};

struct Encoded {
  Codec codec = Codec::kRaw;
  ByteSpan bytes{};
};

/// Encodes objects of at most kChunkSize bytes. A result is valid until the next call. One for each
/// thread.
class Encoder {
 public:
  /// Falls back to raw, which is `bytes` itself, if compression saves too little.
  Encoded encode(ByteSpan bytes, Elements elements);

  /// `base` is as long as `bytes`, except for a document. The result may be longer than both.
  Encoded encode_delta(ByteSpan bytes, ByteSpan base, Elements elements);

 private:
  ByteSpan encode_planes(ByteSpan bytes, const std::byte* base, std::size_t width);

  ZstdEncoder zstd_;
  PlaneEncoder plane_{zstd_};
  AlignedBuffer planes_{kChunkSize};
  AlignedBuffer out_{kChunkSize + 64};  // Raw planes and their headers.
};

/// One for each thread.
class Decoder {
 public:
  /// Returns `size` bytes, at most kChunkSize, that are valid until the next call. Throws
  /// CorruptError if the encoding is malformed; the caller still has to check the checksum. Bytes
  /// that are not raw go to `room`, if there is any.
  ByteSpan decode(const Encoded& encoded, std::size_t size, ByteSpan base = {},
                  std::byte* room = nullptr);

 private:
  void decode_planes(ByteSpan encoded, const std::byte* base, MutableByteSpan out);

  ZstdDecoder zstd_;
  PlaneDecoder plane_{zstd_};
  AlignedBuffer planes_{kChunkSize};
  AlignedBuffer out_{kChunkSize};
};

}  // namespace tensorcas
