#pragma once

// A Sample says what a byte plane looks like, from a few of its bytes. That is far cheaper than
// trying to compress it.

#include <array>

#include "kernels/codec_spec.h"
#include "tensorcas/buffer.h"

namespace tensorcas {

struct Sample {
  explicit Sample(ByteSpan plane);

  /// In bits for each byte.
  float entropy() const;

  std::array<std::uint16_t, 256> histogram{};
  kernels::Ranking ranking;
  std::uint32_t equal_neighbours = 0;
};

}  // namespace tensorcas
