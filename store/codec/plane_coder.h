#pragma once

// These classes write and read one byte plane as it is stored: the coder that suits it, a length,
// and the coded bytes.

#include "store/codec/flag_coder.h"
#include "store/codec/sample.h"
#include "store/codec/tiered_code.h"
#include "store/codec/zstd.h"

namespace tensorcas {

struct PlaneOptions {
  /// Without it, only the open coders are used.
  ZstdEncoder* zstd = nullptr;
  /// 0 unless the plane is part of floats. A GPU is likely to load those, so zstd must win by more.
  std::uint8_t float_width = 0;
  /// So many low bits of each byte are probably noise.
  std::uint32_t low_bits = 0;
};

/// One for each thread.
class PlaneEncoder {
 public:
  /// Returns the end of what it wrote, which is at most kPlaneHeaderSize more than the plane. On
  /// the way it may touch an eighth of the plane more, and 100 bytes.
  std::byte* encode(ByteSpan plane, const PlaneOptions& options, std::byte* out);

 private:
  std::byte* encode_without_fill(ByteSpan plane, const Sample& sample, const PlaneOptions& options,
                                 std::byte* out);
  std::byte* encode_filled(ByteSpan plane, std::byte fill, PlaneOptions options, std::byte* out);

  TieredCoder tiers_;
  FlagEncoder flag_encoder_;
  FlagBuffer flags_;
  AlignedBuffer others_{kChunkSize + kernels::kPackedSlack};
};

/// Returns whether the next plane, of `count` bytes, has only open coders.
bool skip_open_plane(WireReader& in, std::size_t count);

/// One for each thread.
class PlaneDecoder {
 public:
  explicit PlaneDecoder(ZstdDecoder& zstd) : zstd_(zstd) {}

  /// Returns where the plane is: in `room`, which has its size, or in the input. Its coder must be
  /// no higher than `highest`.
  const std::byte* decode(WireReader& in, MutableByteSpan room,
                          kernels::PlaneCoder highest = kernels::PlaneCoder::kSplit);

 private:
  void decode_filled(ByteSpan stored, MutableByteSpan plane);
  void decode_sparse(ByteSpan stored, MutableByteSpan plane);

  ZstdDecoder& zstd_;
  TieredCoder tiers_;
  FlagBuffer flags_;
  AlignedBuffer others_{kChunkSize + kernels::kPackedSlack};
};

}  // namespace tensorcas
