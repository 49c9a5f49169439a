#pragma once

// These classes compress and decompress one object at a time on the host, either whole or as a
// delta, which is its difference from a base. The rest of the store reaches them through
// batch_codec.h.

#include <cstdint>

#include "store/codec/change_coder.h"
#include "store/codec/plane_coder.h"
#include "tensorcas/tensor.h"

namespace tensorcas {

enum class Codec : std::uint8_t {
  kRaw = 0,
  kZstd = 1,
  kPlanes = 2,
  kPlaneDelta = 3,  ///< Only format 1 writes it.
  kDictionary = 4,
  kChanges = 5,
  kLast = kChanges
};

constexpr bool needs_base(Codec codec) { return codec >= Codec::kPlaneDelta; }

/// What a codec needs to know about the elements of a chunk.
struct Elements {
  /// Those of a document, such as code or a pickle, move when something is inserted before them.
  /// Half floats have 5 bits of exponent, and other floats the usual number for their width.
  enum class Kind : std::uint8_t { kIntegers = 0, kFloats = 1, kDocument = 2, kHalfFloats = 3 };

  std::uint8_t width = 1;  ///< 1, 2, 4 or 8.
  Kind kind = Kind::kIntegers;

  static Elements of(const DType& dtype);
  bool is_valid() const;
  kernels::ElementLayout layout() const;
  bool is_document() const { return kind == Kind::kDocument; }
};

struct Encoded {
  Codec codec = Codec::kRaw;
  ByteSpan bytes{};
};

/// Whether these bytes, of an object of this size, are in the open codecs, which need no zstd. It
/// does not check that they decode.
bool is_open(const Encoded& encoded, std::size_t size);

/// Encodes objects of at most kChunkSize bytes. A result is valid until the next call. One for each
/// thread.
class Encoder {
 public:
  /// With kOpen it writes what the reference and a GPU write. kAll adds zstd where that is much
  /// smaller.
  enum class Codecs { kOpen, kAll };

  explicit Encoder(Codecs codecs = Codecs::kAll) : codecs_(codecs) {}

  /// Falls back to raw, which is `bytes` itself, if compression saves too little.
  Encoded encode(ByteSpan bytes, Elements elements);

  /// `base` is as long as `bytes`, except for a document. It also falls back to raw.
  Encoded encode_delta(ByteSpan bytes, ByteSpan base, Elements elements);

 private:
  ByteSpan encode_planes(ByteSpan bytes, kernels::ElementLayout layout);

  Codecs codecs_;
  ZstdEncoder zstd_;
  PlaneEncoder plane_;
  ChangeEncoder changes_{plane_};
  AlignedBuffer planes_{kChunkSize};
  AlignedBuffer out_{3 * kChunkSize};  // For a result that turns out too long.
};

/// One for each thread.
class Decoder {
 public:
  /// Returns `size` bytes, at most kChunkSize, that are valid until the next call. Throws
  /// CorruptError if the encoding is malformed; the caller still has to check the checksum. Bytes
  /// that are not raw go to `room`, if there is any. That may be where the base is, which is the
  /// quickest way to apply changes; after a failure it may then hold anything.
  ByteSpan decode(const Encoded& encoded, std::size_t size, ByteSpan base = {},
                  std::byte* room = nullptr);

 private:
  void decode_planes(ByteSpan encoded, const std::byte* base, MutableByteSpan out);

  ZstdDecoder zstd_;
  PlaneDecoder plane_{zstd_};
  ChangeDecoder changes_{plane_};
  AlignedBuffer planes_{kChunkSize};
  AlignedBuffer out_{kChunkSize};
  Bytes base_;
};

}  // namespace tensorcas
