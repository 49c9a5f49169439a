#include "support/boxes.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "support/checksum.h"
#include "support/posix.h"

namespace tensorcas {
namespace {

__extension__ using Wide = unsigned __int128;
constexpr std::uint64_t kPrime = (std::uint64_t{1} << 61) - 1;

/// A box's volume, modulo a prime, after each coordinate has been replaced by a random number.
std::uint64_t scrambled_volume(const Box& box, std::uint64_t seed) {
  Wide product = 1;
  for (std::size_t i = 0; i < box.sizes.size(); ++i) {
    const auto scrambled = [&](std::int64_t coordinate) {
      return checksum(std::as_bytes(std::span(&coordinate, 1)), seed + i) % kPrime;
    };
    product *= kPrime + scrambled(box.offsets[i] + box.sizes[i]) - scrambled(box.offsets[i]);
    product %= kPrime;
  }
  return static_cast<std::uint64_t>(product);
}

std::vector<std::int64_t> strides_of(const std::vector<std::int64_t>& shape) {
  return Layout::contiguous({}, shape).strides;
}

}  // namespace

std::uint64_t volume_of(const Box& box) {
  return std::accumulate(box.sizes.begin(), box.sizes.end(), std::uint64_t{1}, std::multiplies());
}

bool overlap(const Box& a, const Box& b) {
  for (std::size_t i = 0; i < a.sizes.size(); ++i) {
    if (std::max(a.offsets[i], b.offsets[i]) >=
        std::min(a.offsets[i] + a.sizes[i], b.offsets[i] + b.sizes[i])) {
      return false;
    }
  }
  return true;
}

// A tiling's volumes add up however the axes are stretched. With a gap or an overlap, a random
// stretch breaks the sum except with a chance of about 2^-55. That spares comparing all pairs.
bool tile(std::span<const Box* const> boxes, const std::vector<std::int64_t>& shape) {
  static const std::uint64_t seed = random_word();
  std::uint64_t sum = 0;
  for (const Box* box : boxes) sum = (sum + scrambled_volume(*box, seed)) % kPrime;
  return sum == scrambled_volume(Box::whole(shape), seed);
}

Box in_bytes(Box box, std::uint32_t element_size) {
  box.offsets.push_back(0);
  box.sizes.push_back(element_size);
  return box;
}

std::vector<Box> boxes_of_range(const std::vector<std::int64_t>& shape, std::uint64_t offset,
                                std::uint64_t size) {
  const std::vector<std::int64_t> strides = strides_of(shape);
  std::vector<Box> boxes;
  auto at = static_cast<std::int64_t>(offset);
  for (const auto end = static_cast<std::int64_t>(offset + size); at < end;) {
    // As many whole steps as fit, in the outermost dimension that has one starting here.
    Box& box = boxes.emplace_back(Box::whole(shape));
    for (std::size_t i = 0;; ++i) {
      box.offsets[i] = at / strides[i] % shape[i];
      box.sizes[i] = 1;
      if (at % strides[i] != 0 || end - at < strides[i]) continue;
      box.sizes[i] = std::min(shape[i] - box.offsets[i], (end - at) / strides[i]);
      at += box.sizes[i] * strides[i];
      break;
    }
  }
  return boxes;
}

void for_each_run(const Box& from, const Box& to, const TakeRun& take) {
  const std::array strides = {strides_of(from.sizes), strides_of(to.sizes)};
  std::array<std::int64_t, 2> at{};
  std::vector<std::int64_t> sizes(from.sizes.size());
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const std::int64_t first = std::max(from.offsets[i], to.offsets[i]);
    sizes[i] = std::min(from.offsets[i] + from.sizes[i], to.offsets[i] + to.sizes[i]) - first;
    at[0] += (first - from.offsets[i]) * strides[0][i];
    at[1] += (first - to.offsets[i]) * strides[1][i];
  }
  std::int64_t run = 1;
  while (!sizes.empty() && strides[0][sizes.size() - 1] == run &&
         strides[1][sizes.size() - 1] == run) {
    run *= sizes.back();
    sizes.pop_back();
  }

  std::vector<std::int64_t> counters(sizes.size());
  const auto advance = [&] {
    for (std::size_t i = sizes.size(); i-- > 0;) {
      const std::int64_t step = counters[i] + 1 < sizes[i] ? 1 : -counters[i];
      counters[i] += step;
      at[0] += step * strides[0][i];
      at[1] += step * strides[1][i];
      if (step == 1) return true;
    }
    return false;
  };
  do {
    take(at[0], at[1], run);
  } while (advance());
}

}  // namespace tensorcas
