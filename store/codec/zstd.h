#pragma once

// These classes wrap zstd, and keep its contexts between calls. Each thread needs its own.

#include <memory>
#include <optional>

#include "tensorcas/buffer.h"

struct ZSTD_CCtx_s;
struct ZSTD_DCtx_s;

namespace tensorcas {

class ZstdEncoder {
 public:
  enum class Effort { kEntropyOnly, kMatches, kThorough };

  ZstdEncoder();

  /// Writes one frame and returns its size, or nothing if it does not fit. Its matches may reach
  /// into `prefix`, which the decoder then needs.
  std::optional<std::size_t> compress(ByteSpan bytes, Effort effort, MutableByteSpan out,
                                      ByteSpan prefix = {});

 private:
  std::unique_ptr<ZSTD_CCtx_s, std::size_t (*)(ZSTD_CCtx_s*)> context_;
};

class ZstdDecoder {
 public:
  ZstdDecoder();

  /// Throws CorruptError unless the frame fills `out` exactly.
  void decompress(ByteSpan frame, MutableByteSpan out, ByteSpan prefix = {});

 private:
  std::unique_ptr<ZSTD_DCtx_s, std::size_t (*)(ZSTD_DCtx_s*)> context_;
};

}  // namespace tensorcas
