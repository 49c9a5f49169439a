#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "tensorcas/buffer.h"
#include "tensorcas/tensor.h"

struct ZSTD_CCtx_s;
struct ZSTD_DCtx_s;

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

/// Uninitialised scratch memory of a fixed size, aligned for SIMD.
class Scratchpad {
 public:
  explicit Scratchpad(std::size_t size);
  std::byte* data() const { return memory_.get(); }

 private:
  std::unique_ptr<std::byte, void (*)(void*)> memory_;
};

/// Encodes objects of at most kChunkSize bytes. One for each thread.
class Encoder {
 public:
  Encoder();

  /// Falls back to raw, which is `bytes` itself, if compression saves too little. The result is
  /// valid until the next call.
  Encoded encode(ByteSpan bytes, Elements elements);

 private:
  enum class Effort { kEntropyOnly, kMatches };

  /// Returns the size of the frame, if it is worth decoding later.
  std::optional<std::size_t> compress(ByteSpan bytes, Effort effort, std::byte* out);
  std::size_t encode_planes(ByteSpan bytes, std::size_t width);

  std::unique_ptr<ZSTD_CCtx_s, std::size_t (*)(ZSTD_CCtx_s*)> zstd_;
  Scratchpad planes_;
  Scratchpad out_;
};

/// One for each thread.
class Decoder {
 public:
  Decoder();

  /// Returns `size` bytes, at most kChunkSize, that are valid until the next call. Throws
  /// CorruptError if the encoding is malformed; the caller still has to check the checksum.
  ByteSpan decode(const Encoded& encoded, std::size_t size);

 private:
  void decompress(ByteSpan frame, MutableByteSpan out);
  void decode_planes(ByteSpan encoded, MutableByteSpan out);

  std::unique_ptr<ZSTD_DCtx_s, std::size_t (*)(ZSTD_DCtx_s*)> zstd_;
  Scratchpad planes_;
  Scratchpad out_;
};

}  // namespace tensorcas
