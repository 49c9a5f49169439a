#include "store/codec/sample.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace tensorcas {

Sample::Sample(ByteSpan plane) {
  constexpr std::size_t kSamples = 1024;
  // An odd step, so that the samples do not all fall in one column of a matrix.
  const std::size_t step = (plane.size() / kSamples) | 1;
  std::array<std::uint16_t, 256> seen{};
  std::size_t samples = 0;
  std::size_t equal_pairs = 0;
  std::size_t equal_neighbours = 0;
  for (std::size_t i = 1; i < plane.size(); i += step, ++samples) {
    equal_pairs += seen[std::to_integer<std::size_t>(plane[i])]++;
    equal_neighbours += plane[i] == plane[i - 1] ? 1 : 0;
  }
  if (samples == 0) return;
  const float each = 1.0F / static_cast<float>(samples);
  repeats = static_cast<float>(equal_neighbours) * each;
  // In noise, one pair in 256 is equal.
  if (equal_pairs * 200 <= samples * (samples - 1) / 2) return;

  entropy = 0;
  for (std::size_t value = 0; value < seen.size(); ++value) {
    if (seen[value] == 0) continue;
    const float share = static_cast<float>(seen[value]) * each;
    symbols.push_back({static_cast<std::uint8_t>(value), share});
    entropy -= share * std::log2(share);
  }
  std::stable_sort(symbols.begin(), symbols.end(),
                   [](const Symbol& a, const Symbol& b) { return a.share > b.share; });
}

}  // namespace tensorcas
