#pragma once

// A short digest is the first half of a tensor's digest. Fingerprints and traces hold very many of
// them, and 128 bits are enough to tell whether two runs had the same values.

#include <algorithm>

#include "tensorcas/address.h"

namespace tensorcas::capture {

/// All zeros stand for values that could not be hashed.
using ShortDigest = std::array<std::uint8_t, 16>;

inline ShortDigest shortened(const Address& digest) {
  ShortDigest half;
  std::copy_n(digest.bytes.begin(), half.size(), half.begin());
  return half;
}

}  // namespace tensorcas::capture
