// The open codecs: every SIMD target against the plain reference.

#include <cmath>
#include <random>
#include <set>

#include "kernels/reference/codec.h"
#include "store/codec/codec.h"
#include "support/unless_damaged.h"
#include "tests/cpp/support/fixtures.h"
#include "tests/cpp/support/simd.h"

namespace tensorcas::test {
namespace {

namespace reference = kernels::reference;

const std::vector<DType> kEveryLayout = {
    {"float8_e4m3fn", 1}, {"float8_e5m2", 1}, {"float16", 2}, {"bfloat16", 2}, {"float32", 4},
    {"float64", 8},       {"uint8", 1},       {"int16", 2},   {"int32", 4},    {"int64", 8}};

/// Rounds towards zero. Integers count in millionths.
std::uint64_t element_for(double value, kernels::ElementLayout layout) {
  if (layout.exponent_bits == 0) return static_cast<std::int64_t>(value * 1e6);
  int exponent = 0;
  const double fraction = 2 * std::frexp(std::abs(value), &exponent) - 1;
  exponent += (1 << (layout.exponent_bits - 1)) - 2;
  const int mantissa_bits = static_cast<int>(layout.mantissa_bits());
  const std::uint64_t sign = std::uint64_t{value < 0} << (layout.bits() - 1);
  if (value == 0 || exponent <= 0) return sign;
  return sign | static_cast<std::uint64_t>(exponent) << mantissa_bits |
         static_cast<std::uint64_t>(std::ldexp(fraction, mantissa_bits));
}

enum class Step { kNone, kFew, kTraining, kNearlyAll, kRows, kFlips, kFromZeros, kToZeros, kNoise };
constexpr int kSteps = 9;

struct ChunkPair {
  ChunkPair(std::size_t size, kernels::ElementLayout layout, Step step)
      : base(random_bytes(size, 1)), chunk(random_bytes(size, 2)) {
    std::mt19937 generator(size);
    std::normal_distribution<double> normal;
    const double unit = layout.exponent_bits > 0
                            ? std::ldexp(1.0, -static_cast<int>(layout.mantissa_bits()))
                            : 1e-5;
    for (std::size_t i = 0; i < size / layout.width && step != Step::kNoise; ++i) {
      double before = normal(generator);
      double now = before;
      const std::uint32_t chance = generator() % 100;
      if (step == Step::kTraining) now += normal(generator) * unit / 10;
      if ((step == Step::kFew && chance == 0) || (step == Step::kNearlyAll && chance > 0) ||
          (step == Step::kRows && i % 900 < 150))
        now += 100 * unit * normal(generator);
      if (step == Step::kFlips && chance < 30) now = -now;
      if (step == Step::kFromZeros && chance > 2) before = 0;
      if (step == Step::kToZeros && chance > 2) now = 0;
      const std::array elements = {element_for(before, layout), element_for(now, layout)};
      std::memcpy(&base[i * layout.width], &elements[0], layout.width);
      std::memcpy(&chunk[i * layout.width], &elements[1], layout.width);
    }
  }

  Bytes base;
  Bytes chunk;
};

class OpenCodecs : public testing::Test {
 protected:
  void expect_agreement(const ChunkPair& pair, Elements elements) {
    const Bytes& chunk = pair.chunk;
    const auto planes = reference::encode_planes(chunk, elements.layout());
    const auto changes = reference::encode_changes(chunk, pair.base, elements.layout());
    EXPECT_TRUE(!planes || reference::decode_planes(*planes, chunk.size()) == chunk);
    EXPECT_TRUE(!changes || reference::decode_changes(*changes, pair.base) == chunk);
    const auto expect = [&](const Encoded& ours, Codec codec, const std::optional<Bytes>& theirs) {
      EXPECT_EQ(ours.codec, theirs ? codec : Codec::kRaw);
      EXPECT_TRUE(std::ranges::equal(ours.bytes, theirs.value_or(chunk)));
      EXPECT_TRUE(is_open(ours, chunk.size()));
      if (!theirs) return;
      Bytes in_place = pair.base;
      decoder_.decode({codec, *theirs}, chunk.size(), in_place, in_place.data());
      EXPECT_TRUE(in_place == chunk);
    };
    Bytes unaligned(1);
    unaligned.insert(unaligned.end(), chunk.begin(), chunk.end());
    const ByteSpan bytes = ByteSpan(unaligned).subspan(1);
    for_each_simd_target([&] {
      expect(encoder_.encode(bytes, elements), Codec::kPlanes, planes);
      expect(encoder_.encode_delta(bytes, pair.base, elements), Codec::kChanges, changes);
    });
  }

  double share_of_delta(const ChunkPair& pair, const DType& dtype) {
    const Encoded delta = encoder_.encode_delta(pair.chunk, pair.base, Elements::of(dtype));
    return static_cast<double>(delta.bytes.size()) / static_cast<double>(pair.chunk.size());
  }

  Encoder encoder_{Encoder::Codecs::kOpen};
  Decoder decoder_;
};

TEST_F(OpenCodecs, EveryTargetAgreesWithTheReferenceOnEveryDType) {
  for (const DType& dtype : kEveryLayout) {
    for (int step = 0; step < kSteps; ++step) {
      SCOPED_TRACE(dtype.name + ", step " + std::to_string(step));
      const Elements elements = Elements::of(dtype);
      expect_agreement({5000 * dtype.size, elements.layout(), static_cast<Step>(step)}, elements);
    }
  }
}

TEST_F(OpenCodecs, EveryTargetAgreesWithTheReferenceAtBoundaryLengths) {
  int turn = 0;
  for (const DType& dtype : kEveryLayout) {
    const Elements elements = Elements::of(dtype);
    for (const std::size_t edge : {1, 16, 64, 128, 256, 2048}) {
      const std::size_t width = dtype.size;
      for (const std::size_t size : {(edge - 1) * width, edge * width, (edge + 2) * width - 1}) {
        SCOPED_TRACE(dtype.name + ", " + std::to_string(size) + " bytes");
        expect_agreement({size, elements.layout(), Step::kTraining}, elements);
        expect_agreement({size, elements.layout(), static_cast<Step>(turn++ % kSteps)}, elements);
      }
    }
  }
}

TEST_F(OpenCodecs, EveryTargetAgreesWithTheReferenceOnFullChunks) {
  for (std::size_t i = 0; i < kEveryLayout.size() * kSteps; i += is_thorough() ? 1 : 14) {
    const Elements elements = Elements::of(kEveryLayout[i / kSteps]);
    SCOPED_TRACE(i);
    expect_agreement({kChunkSize, elements.layout(), static_cast<Step>(i % kSteps)}, elements);
  }
  const Elements bytes;
  expect_agreement({kChunkSize, bytes.layout(), Step::kNoise}, bytes);
}

TEST_F(OpenCodecs, GapsOfAnyLengthAndTheLargestDifferencesComeBack) {
  for (const DType& dtype : kEveryLayout) {
    const Elements elements = Elements::of(dtype);
    ChunkPair pair(20'000 * dtype.size, elements.layout(), Step::kNone);
    for (std::size_t i = 0; i < 400; ++i) {
      const std::size_t at = i < 399 ? 2 * i : 19'999;
      std::fill_n(&pair.base[at * dtype.size], dtype.size, std::byte{0});
      std::fill_n(&pair.chunk[at * dtype.size], dtype.size,
                  i % 2 == 0 ? std::byte{0} : std::byte{255});
      pair.chunk[(at + 1) * dtype.size - 1] ^= std::byte{128};
    }
    expect_agreement(pair, elements);
  }
}

TEST_F(OpenCodecs, ListsOfEveryDensityAgreeWithTheReference) {
  const Elements bytes;
  std::mt19937 generator(1);
  for (int halvings = 0; halvings < 15; ++halvings) {
    const double share = 0.24 / (1 << halvings);
    SCOPED_TRACE(share);
    ChunkPair pair(kChunkSize / (share > 1e-3 ? 4 : 1), bytes.layout(), Step::kNone);
    std::geometric_distribution<std::size_t> gap(share);
    for (std::size_t i = gap(generator); i < pair.chunk.size(); i += 1 + gap(generator))
      pair.chunk[i] ^= std::byte{1};
    expect_agreement(pair, bytes);
  }
}

TEST_F(OpenCodecs, DamagedEncodingsAreRefusedOrDecodeAsTheReferenceDoes) {
  std::mt19937 generator(1);
  int refused = 0;
  for (int trial = 0; trial < 90; ++trial) {
    const Elements elements = Elements::of(kEveryLayout[trial / kSteps]);
    const std::size_t count = trial % 7 == 0 ? 9000 : 700;  // Some take several blocks.
    const ChunkPair pair(count * elements.width + 1, elements.layout(),
                         static_cast<Step>(trial % kSteps));
    for (int round = 0; round < (is_thorough() ? 2000 : 16); ++round) {
      const Encoded sound = round % 2 == 0 ? encoder_.encode(pair.chunk, elements)
                                           : encoder_.encode_delta(pair.chunk, pair.base, elements);
      if (sound.codec == Codec::kRaw) continue;
      Bytes damaged = copy_of(sound.bytes);
      const std::size_t reach = round % 4 < 2 ? 40 : SIZE_MAX;
      damaged[generator() % std::min(reach, damaged.size())] ^= std::byte{1} << generator() % 8;
      if (round % 7 == 0) damaged = copy_of(ByteSpan(damaged).first(generator() % damaged.size()));
      const auto expected = sound.codec == Codec::kPlanes
                                ? reference::decode_planes(damaged, pair.chunk.size())
                                : reference::decode_changes(damaged, pair.base);
      refused += expected ? 0 : 1;
      for_each_simd_target([&] {
        const auto decoded = unless_damaged([&] {
          return copy_of(decoder_.decode({sound.codec, damaged}, pair.chunk.size(), pair.base));
        });
        EXPECT_TRUE(decoded == expected) << trial << ", " << round;
      });
    }
  }
  EXPECT_GT(refused, 300);
}

TEST_F(OpenCodecs, DeltasComeNearTheirEntropy) {
  const DType bfloat16{"bfloat16", 2};
  const kernels::ElementLayout layout = Elements::of(bfloat16).layout();
  ChunkPair pair(kChunkSize, layout, Step::kNone);
  EXPECT_LT(share_of_delta(pair, bfloat16), 0.0001);

  // The positions and the signs of these need 0.0057.
  std::mt19937 generator(1);
  for (std::size_t i = 0; i < kChunkSize; i += 2) {
    if (generator() % 100 == 0) pair.chunk[i] ^= std::byte{1};
  }
  EXPECT_LT(share_of_delta(pair, bfloat16), 0.0061);

  // Integers have no exponent to go by.
  const ChunkPair trained(kChunkSize, layout, Step::kTraining);
  EXPECT_LT(share_of_delta(trained, bfloat16), 0.8 * share_of_delta(trained, {"int16", 2}));
}

TEST_F(OpenCodecs, TheHostWritesThemForWeightsOfEveryDType) {
  Encoder host;
  for (const DType& dtype : std::span(kEveryLayout).first(6)) {
    const Elements elements = Elements::of(dtype);
    const Bytes weights = ChunkPair(kChunkSize / 4, elements.layout(), Step::kNone).chunk;
    const Encoded encoded = host.encode(weights, elements);
    EXPECT_EQ(encoded.codec, Codec::kPlanes) << dtype.name;
    EXPECT_TRUE(is_open(encoded, weights.size())) << dtype.name;
  }
  Bytes steps(kChunkSize);
  for (std::size_t i = 0; i < steps.size(); ++i) steps[i] = static_cast<std::byte>(i / 1000);
  EXPECT_FALSE(is_open(host.encode(steps, Elements::of({"float32", 4})), steps.size()));
}

}  // namespace
}  // namespace tensorcas::test
