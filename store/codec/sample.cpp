#include "store/codec/sample.h"

#include <cmath>

namespace tensorcas {

Sample::Sample(ByteSpan plane) {
  const std::size_t step = kernels::plane_sample_step(plane.size());
  std::uint32_t equal = 0;
  for (std::size_t i = 1; i < plane.size(); i += step) {
    ++histogram[std::to_integer<std::size_t>(plane[i])];
    equal += plane[i] == plane[i - 1] ? 1 : 0;
  }
  equal_neighbours = equal;
  ranking = kernels::rank_symbols(histogram.data(), 0);
}

float Sample::entropy() const {
  float bits = 0;
  for (const std::uint16_t count : histogram) {
    const float share = static_cast<float>(count) / static_cast<float>(ranking.samples);
    if (count > 0) bits -= share * std::log2(share);
  }
  return bits;
}

}  // namespace tensorcas
