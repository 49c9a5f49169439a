#pragma once

// A MinHash is a short fingerprint of some bytes. The more content two values share, the more
// numbers of their fingerprints are equal. The cache uses it to choose the entry to store a delta
// against. Fingerprints are stored, so a change of the function would cost compression.

#include <array>

#include "tensorcas/buffer.h"

namespace tensorcas::cache {

using MinHash = std::array<std::uint8_t, 24>;

MinHash min_hash_of(ByteSpan bytes);
/// How many of the numbers are equal.
int similarity(const MinHash& a, const MinHash& b);

}  // namespace tensorcas::cache
