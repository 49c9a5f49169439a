#pragma once

// A TieredCoder puts whole byte planes into the code of kernels/cpu/tiers.h, and back. On the
// exponents of real weights that is as small as Huffman's, and several times as fast.

#include <optional>

#include "kernels/codec_spec.h"
#include "kernels/cpu/tiers.h"
#include "support/aligned_buffer.h"
#include "tensorcas/address.h"
#include "tensorcas/buffer.h"

namespace tensorcas {

/// Handles planes of at most kChunkSize bytes. One for each thread.
class TieredCoder {
 public:
  /// Returns the size written, or nothing if it does not fit. A plan with low bits gives a split
  /// plane.
  std::optional<std::size_t> encode(const kernels::TierPlan& plan, ByteSpan plane,
                                    MutableByteSpan out);

  /// Throws CorruptError if the encoding is malformed.
  void decode(ByteSpan encoded, bool is_split, MutableByteSpan plane);

 private:
  static constexpr std::size_t kRoom = kChunkSize + kernels::kTierSlack;

  std::array<AlignedBuffer, 2> escaped_{AlignedBuffer(kRoom), AlignedBuffer(kRoom)};
};

}  // namespace tensorcas
