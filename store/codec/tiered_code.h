#pragma once

// Whole byte planes in the code of kernels/cpu/tiers.h. On the exponents of real weights it is as
// small as Huffman's, and several times as fast.

#include <optional>
#include <vector>

#include "kernels/cpu/tiers.h"
#include "store/codec/sample.h"
#include "support/aligned_buffer.h"
#include "tensorcas/address.h"

namespace tensorcas {

struct TieredCode {
  /// The cheapest one for a plane of `count` bytes like the sample.
  static TieredCode for_sample(const Sample& sample, std::size_t count);

  std::vector<kernels::Tier> tiers;
  float bits_per_byte = 8;
};

/// Handles planes of at most kChunkSize bytes. One for each thread.
class TieredCoder {
 public:
  /// Returns the size written, or nothing if it does not fit.
  std::optional<std::size_t> encode(const TieredCode& code, ByteSpan plane, MutableByteSpan out);

  /// Throws CorruptError if the encoding is malformed.
  void decode(ByteSpan encoded, MutableByteSpan plane);

 private:
  static constexpr std::size_t kRoom = kChunkSize + kernels::kTierSlack;

  std::array<AlignedBuffer, 2> escaped_{AlignedBuffer(kRoom), AlignedBuffer(kRoom)};
};

}  // namespace tensorcas
