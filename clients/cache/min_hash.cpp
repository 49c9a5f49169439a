#include "clients/cache/min_hash.h"

#include <algorithm>
#include <numeric>

namespace tensorcas::cache {

// Each window of 16 bytes falls into one bin, which keeps a byte of its least hash.
MinHash min_hash_of(ByteSpan bytes) {
  constexpr std::size_t kMostRead = 1 << 20;
  constexpr std::uint64_t kMixer = 0x9E3779B97F4A7C15;
  std::array<std::uint64_t, MinHash().size()> least{};
  least.fill(UINT64_MAX);
  std::uint64_t window = 0;
  for (const std::byte each : bytes.first(std::min(bytes.size(), kMostRead))) {
    window = (window << 4) + (std::to_integer<std::uint64_t>(each) + 1) * kMixer;
    const std::uint64_t hash = (window ^ window >> 32) * kMixer;
    std::uint64_t& bin = least[(hash >> 16 & 0xFFFF) % least.size()];
    bin = std::min(bin, hash);
  }
  MinHash min_hash{};
  std::ranges::transform(least, min_hash.begin(),
                         [](std::uint64_t hash) { return hash >> 32 & 0xFF; });
  return min_hash;
}

int similarity(const MinHash& a, const MinHash& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0, std::plus(), std::equal_to());
}

}  // namespace tensorcas::cache
