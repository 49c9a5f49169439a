#include "store/codec/zstd.h"

#define ZSTD_STATIC_LINKING_ONLY  // For the name of one parameter, which every build accepts.
#include <zstd.h>

#include <array>

#include "tensorcas/error.h"

namespace tensorcas {

ZstdEncoder::ZstdEncoder() : context_(ZSTD_createCCtx(), ZSTD_freeCCtx) {
  if (!context_) throw std::bad_alloc();
  ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_literalCompressionMode, ZSTD_ps_enable);
}

std::optional<std::size_t> ZstdEncoder::compress(ByteSpan bytes, Effort effort, MutableByteSpan out,
                                                 ByteSpan prefix) {
  // At a very negative level the match finder skips nearly everything, which leaves Huffman.
  constexpr std::array kLevels = {-16384, 1, 12};
  ZSTD_CCtx_reset(context_.get(), ZSTD_reset_session_only);
  ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_compressionLevel,
                         kLevels[static_cast<std::size_t>(effort)]);
  ZSTD_CCtx_refPrefix(context_.get(), prefix.data(), prefix.size());
  const std::size_t size =
      ZSTD_compress2(context_.get(), out.data(), out.size(), bytes.data(), bytes.size());
  if (ZSTD_isError(size) != 0) return std::nullopt;
  return size;
}

ZstdDecoder::ZstdDecoder() : context_(ZSTD_createDCtx(), ZSTD_freeDCtx) {
  if (!context_) throw std::bad_alloc();
}

void ZstdDecoder::decompress(ByteSpan frame, MutableByteSpan out, ByteSpan prefix) {
  ZSTD_DCtx_reset(context_.get(), ZSTD_reset_session_only);
  ZSTD_DCtx_refPrefix(context_.get(), prefix.data(), prefix.size());
  // zstd itself accepts no frame at all as that of no bytes.
  if (frame.empty() || ZSTD_decompressDCtx(context_.get(), out.data(), out.size(), frame.data(),
                                           frame.size()) != out.size()) {
    throw CorruptError("it does not decompress");
  }
}

}  // namespace tensorcas
