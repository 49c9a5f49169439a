#pragma once

#include <cstdint>

#include "tensorcas/buffer.h"

namespace tensorcas {

/// XXH3-64.
std::uint64_t checksum(ByteSpan bytes, std::uint64_t seed = 0);

}  // namespace tensorcas
