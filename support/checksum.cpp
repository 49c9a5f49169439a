#include "support/checksum.h"

#include <xxhash.h>
#ifdef TENSORCAS_XXH3_DISPATCH
#include <xxh_x86dispatch.h>  // Redirects XXH3 to the widest SIMD that the CPU has.
#endif

namespace tensorcas {

std::uint64_t checksum(ByteSpan bytes, std::uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

}  // namespace tensorcas
