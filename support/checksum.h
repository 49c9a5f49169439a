#pragma once

// Checksums detect damage to stored bytes. They are much faster than addresses, and are never used
// to tell whether two objects are equal.

#include <cstdint>

#include "tensorcas/buffer.h"

namespace tensorcas {

/// XXH3-64.
std::uint64_t checksum(ByteSpan bytes, std::uint64_t seed = 0);

}  // namespace tensorcas
