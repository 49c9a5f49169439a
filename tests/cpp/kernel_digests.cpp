// Prints a digest of each kernel's output, so that tools/arm-check can compare two architectures.

#include <hwy/targets.h>

#include <cstdio>
#include <random>

#include "kernels/cpu/blake3.h"
#include "kernels/cpu/planes.h"
#include "kernels/cpu/sparse.h"
#include "kernels/cpu/tiers.h"

int main() {
  using namespace tensorcas;
  using namespace tensorcas::kernels;
  const auto print = [](const char* what, ByteSpan bytes) {
    std::printf("%s %016lx\n", what, blake3_reference(bytes).first_word());
  };
  std::puts(hwy::TargetName(HWY_STATIC_TARGET));

  std::mt19937 generator(1);
  Bytes data(3 * kChunkSize + 1);
  for (std::byte& byte : data) byte = static_cast<std::byte>(generator() % 7 * 37);
  bool correct = true;
  for (std::size_t edge = 1024; edge < data.size(); edge += edge < 20'000 ? 1024 : 63 * 1024) {
    for (const std::size_t length : {edge - 1, edge, edge + 1}) {
      const ByteSpan input = ByteSpan(data).last(length);
      correct = correct && blake3(input) == blake3_reference(input);
    }
  }
  print("blake3", data);

  data.resize(8 * 1001);
  const Bytes reversed(data.rbegin(), data.rend());
  Bytes coded(data.size());
  Bytes decoded(data.size());
  for (const std::size_t width : {1, 2, 4, 8}) {
    const std::size_t count = data.size() / width;
    Planes planes{};
    for (std::size_t k = 0; k < width; ++k) planes.at(k) = &coded[k * count];
    for (const std::byte* base : {static_cast<const std::byte*>(nullptr), reversed.data()}) {
      split_planes(data.data(), base, count, width, coded.data());
      join_planes(planes, base, count, width, decoded.data());
      correct = correct && decoded == data;
      print("planes", coded);
    }
  }

  Bytes sparse(data.size());
  for (std::size_t i = 1; i < sparse.size(); i += i / 9 + 1) sparse[i] = data[i];
  const std::size_t pairs =
      find_exceptions(sparse, {}, 1000, coded.data(), &coded[1000]).value_or(0);
  correct = correct && apply_exceptions({}, pairs, coded.data(), &coded[1000], decoded) &&
            decoded == sparse;
  print("sparse", ByteSpan(coded).first(pairs));

  const Tier tier{2, {37, 0, 111}};
  Bytes escaped(data.size() + kTierSlack);
  encode_tier(tier, data.data(), data.size(), coded.data(), escaped.data());
  decode_tier(tier, coded.data(), data.size(), escaped.data(), decoded.data());
  print("tiers", coded);
  return correct && decoded == data ? 0 : 1;
}
