#pragma once

// A Sample says what a byte plane looks like, from a few of its bytes. That is far cheaper than
// trying to compress it.

#include <cstdint>
#include <vector>

#include "tensorcas/buffer.h"

namespace tensorcas {

struct Sample {
  struct Symbol {
    std::uint8_t value;
    float share;
  };

  explicit Sample(ByteSpan plane);

  /// The most frequent first. Empty if the plane looks like noise.
  std::vector<Symbol> symbols;
  /// In bits for each byte.
  float entropy = 8;
  /// The share of bytes that equal their neighbour.
  float repeats = 0;
};

}  // namespace tensorcas
