#include "clients/cache/sketch.h"

#include <algorithm>
#include <numeric>

namespace tensorcas::cache {

// MinHash: each window of 16 bytes falls into one bin, which keeps a byte of its least hash.
Sketch sketch_of(ByteSpan bytes) {
  constexpr std::size_t kMostRead = 1 << 20;
  constexpr std::uint64_t kMixer = 0x9E3779B97F4A7C15;
  std::array<std::uint64_t, Sketch().size()> least{};
  least.fill(UINT64_MAX);
  std::uint64_t window = 0;
  for (const std::byte each : bytes.first(std::min(bytes.size(), kMostRead))) {
    window = (window << 4) + (std::to_integer<std::uint64_t>(each) + 1) * kMixer;
    const std::uint64_t hash = (window ^ window >> 32) * kMixer;
    std::uint64_t& bin = least[(hash >> 16 & 0xFFFF) % least.size()];
    bin = std::min(bin, hash);
  }
  Sketch sketch{};
  std::ranges::transform(least, sketch.begin(),
                         [](std::uint64_t hash) { return hash >> 32 & 0xFF; });
  return sketch;
}

int likeness(const Sketch& a, const Sketch& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0, std::plus(), std::equal_to());
}

}  // namespace tensorcas::cache
