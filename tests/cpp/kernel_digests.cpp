// Prints a digest of each kernel's output, so that tools/arm-check can compare two architectures.

#include <hwy/targets.h>

#include <cstdio>
#include <random>

#include "kernels/cpu/blake3.h"
#include "kernels/cpu/changes.h"
#include "kernels/cpu/planes.h"
#include "kernels/cpu/tiers.h"

using namespace tensorcas;
using namespace tensorcas::kernels;

namespace {

void print(const char* what, ByteSpan bytes) {
  std::printf("%s %016lx\n", what, blake3_reference(bytes).first_word());
}

bool changes_come_back(const Bytes& chunk, Bytes base, ElementLayout layout) {
  const std::size_t count = chunk.size() / layout.width;
  const auto room = [&] { return Bytes(chunk.size() + kFieldSlack); };
  std::vector<std::uint64_t> flags(flag_words(count));
  flag_differences(chunk.data(), base.data(), count, layout.width, flags.data());
  Bytes now = room();
  Bytes before = room();
  pack_flagged(chunk.data(), flags.data(), count, layout.width, now.data());
  const std::size_t changed =
      pack_flagged(base.data(), flags.data(), count, layout.width, before.data());

  Bytes low = room();
  Bytes high = room();
  high.resize(list_flags(flags.data(), count, changed, low.data(), high.data()));
  print("list", high);
  bool correct = flags_from_list({changed, low, high}, count, flags.data());

  const ChangeModel model{layout, 9};
  std::vector<std::uint64_t> strings(kMostClasses * count);
  std::array<ClassFlags, kMostClasses> classes;
  for (std::size_t i = 0; i < kMostClasses; ++i) classes.at(i).flags = &strings[i * count];
  split_classes(model, base.data(), count, flags.data(), classes);
  print("classes", std::as_bytes(std::span(strings)));
  ClassPositions taken{};
  join_classes(model, base.data(), count, classes, taken, flags.data());

  Bytes symbols(changed);
  Bytes fields = room();
  fields.resize(bytes_for_bits(
      encode_fields(model, now.data(), before.data(), changed, symbols.data(), fields.data())));
  print("symbols", symbols);
  print("fields", fields);
  std::size_t at = 0;
  correct = correct && apply_fields(model, symbols.data(), fields, at, changed, before.data());
  spread_flagged(before.data(), flags.data(), count, layout.width, base.data());
  return correct && base == chunk;
}

}  // namespace

int main() {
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
    split_planes(data.data(), count, width, coded.data());
    join_planes(planes, nullptr, count, width, decoded.data());
    correct = correct && decoded == data;
    print("planes", coded);
    join_planes(planes, reversed.data(), count, width, decoded.data());
    print("plane delta", decoded);
    correct = changes_come_back(data, reversed, {static_cast<std::uint8_t>(width), 5}) && correct;
  }

  const Tier tier{2, {37, 0, 111}};
  Bytes escaped(data.size() + kTierSlack);
  encode_tier(tier, data.data(), data.size(), coded.data(), escaped.data());
  decode_tier(tier, coded.data(), data.size(), escaped.data(), decoded.data());
  print("tiers", coded);
  correct = correct && decoded == data;
  split_low_bits(data.data(), data.size(), 3, coded.data(), decoded.data());
  print("low bits", coded);
  join_low_bits(coded.data(), data.size(), 3, decoded.data());
  return correct && decoded == data ? 0 : 1;
}
