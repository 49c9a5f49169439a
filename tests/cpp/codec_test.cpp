#include "store/codec/codec.h"

#include <numeric>
#include <random>
#include <set>

#include "kernels/cpu/planes.h"
#include "kernels/cpu/sparse.h"
#include "tests/cpp/support/fixtures.h"
#include "tests/cpp/support/simd.h"

namespace tensorcas::test {
namespace {

/// Planes one bit at a time, straight from their definition.
Bytes reference_planes(ByteSpan elements, std::size_t width) {
  const std::size_t count = elements.size() / width;
  Bytes planes(elements.size());
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t from = 0; from < 8 * width; ++from) {
      const std::size_t to = (from + 1) % (8 * width);
      const std::byte bit = elements[i * width + from / 8] >> (from % 8) & std::byte{1};
      planes[to / 8 * count + i] |= bit << (to % 8);
    }
  }
  return planes;
}

TEST(Planes, EveryTargetMatchesTheDefinitionAtAnyAlignment) {
  for (const std::size_t width : {1, 2, 4, 8}) {
    for (const std::size_t count : {0, 1, 15, 16, 17, 63, 64, 65, 127, 129, 1000}) {
      const Bytes padded = random_bytes(count * width + 1, count);
      const Bytes elements(padded.begin() + 1, padded.end());
      const Bytes expected = reference_planes(elements, width);
      for_each_simd_target([&] {
        Bytes planes(elements.size());
        kernels::split_planes(padded.data() + 1, count, width, planes.data());
        EXPECT_EQ(planes, expected);

        kernels::Planes starts{};
        for (std::size_t k = 0; k < width; ++k) starts.at(k) = planes.data() + k * count;
        Bytes joined(padded.size(), padded[0]);
        kernels::join_planes(starts, nullptr, count, width, joined.data() + 1);
        EXPECT_EQ(joined, padded);
      });
    }
  }
}

TEST(Planes, DeltasOfFormat1AreZigzagDifferencesOnEveryTarget) {
  for (const std::size_t width : {1, 2, 4, 8}) {
    for (const std::size_t count : {0, 1, 17, 64, 129, 1000}) {
      const Bytes elements = random_bytes(count * width, 1);
      const Bytes base = random_bytes(count * width, 2);
      Bytes expected(elements.size());
      for (std::size_t i = 0; i < count; ++i) {
        std::uint64_t now = 0;
        std::uint64_t before = 0;
        std::memcpy(&now, &elements[i * width], width);
        std::memcpy(&before, &base[i * width], width);
        const bool fell = ((now - before) >> (8 * width - 1) & 1) != 0;
        const std::uint64_t code = fell ? 2 * (before - now) - 1 : 2 * (now - before);
        for (std::size_t k = 0; k < width; ++k) expected[k * count + i] = std::byte(code >> 8 * k);
      }
      for_each_simd_target([&] {
        kernels::Planes starts{};
        for (std::size_t k = 0; k < width; ++k) starts.at(k) = expected.data() + k * count;
        Bytes joined(elements.size());
        kernels::join_planes(starts, base.data(), count, width, joined.data());
        EXPECT_EQ(joined, elements);
      });
    }
  }
}

TEST(Sparse, PairsOfFormat1StayWithinThePlane) {
  const Bytes gaps = {std::byte{0}, std::byte{255}, std::byte{1}};
  const Bytes values = {std::byte{1}, std::byte{9}, std::byte{2}};
  Bytes expected(259, std::byte{9});
  expected.front() = std::byte{1};
  expected.back() = std::byte{2};
  Bytes plane(expected.size());
  const auto apply = [&](MutableByteSpan into) {
    return kernels::apply_exceptions(std::byte{9}, 3, gaps.data(), values.data(), into);
  };
  EXPECT_TRUE(apply(plane));
  EXPECT_EQ(plane, expected);
  EXPECT_FALSE(apply(MutableByteSpan(plane).subspan(1)));
}

TEST(Tiers, EveryTargetWritesAndReadsTheSameBytes) {
  TieredCoder coder;
  for (const std::size_t count : {1, 7, 8, 63, 64, 65, 200, 4099}) {
    Bytes plane = random_bytes(count, count);
    for (std::byte& symbol : plane) symbol &= std::byte{31};
    kernels::TierPlan code{.tiers = 4, .bits = {2, 1, 4, 3}};
    std::iota(std::begin(code.symbols), std::end(code.symbols), 1);
    std::set<Bytes> encodings;
    for_each_simd_target([&] {
      Bytes encoded(3 * count + 64);
      encoded.resize(coder.encode(code, plane, encoded).value());
      Bytes decoded(count);
      coder.decode(encoded, /*is_split=*/false, decoded);
      EXPECT_EQ(decoded, plane);
      encodings.insert(encoded);
      EXPECT_EQ(coder.encode(code, plane, MutableByteSpan(encoded).subspan(1)), std::nullopt);
    });
    EXPECT_EQ(encodings.size(), 1);
  }
}

class Codecs : public testing::Test {
 protected:
  /// Checks the round trip and the codec, and returns the stored share.
  double round_trip(const Bytes& bytes, const DType& dtype, std::optional<Codec> codec = {}) {
    const Encoded encoded = encoder_.encode(bytes, Elements::of(dtype));
    EXPECT_EQ(encoded.codec, codec.value_or(encoded.codec));
    EXPECT_LE(encoded.bytes.size(), bytes.size());
    const ByteSpan decoded = decoder_.decode(encoded, bytes.size());
    EXPECT_TRUE(Bytes(decoded.begin(), decoded.end()) == bytes);
    return static_cast<double>(encoded.bytes.size()) / static_cast<double>(bytes.size());
  }

  Encoder encoder_;
  Decoder decoder_;
};

TEST_F(Codecs, WeightsShrinkToNearTheirEntropy) {
  EXPECT_LT(round_trip(random_weights(kChunkSize / 2, 2, 1), {"bfloat16", 2}, Codec::kPlanes),
            0.67);
  EXPECT_LT(round_trip(random_weights(kChunkSize / 4, 4, 1), {"float32", 4}, Codec::kPlanes), 0.84);
  EXPECT_LT(round_trip(random_weights(kChunkSize / 4, 4, 1), {"complex64", 8}, Codec::kPlanes),
            0.84);
  EXPECT_LT(round_trip(random_weights(kChunkSize / 8, 8, 1), {"float64", 8}, Codec::kPlanes), 0.90);
}

TEST_F(Codecs, NoiseStaysRawAndRunsVanish) {
  for (const DType& dtype : {DType{}, DType{"float32", 4}, DType{"void24", 3}}) {
    round_trip(random_bytes(kChunkSize, 1), dtype, Codec::kRaw);
    Bytes mask(kChunkSize);
    for (std::size_t i = 0; i < mask.size(); ++i) mask[i] = std::byte{i % 4096 < i / 64};
    EXPECT_LT(round_trip(mask, dtype, dtype.size == 4 ? Codec::kPlanes : Codec::kZstd), 0.01);
  }
}

TEST_F(Codecs, AnyDistributionComesNearItsEntropy) {
  std::mt19937 generator(1);
  for (const double rate : {0.9, 0.5, 0.3, 0.1, 0.03}) {
    std::geometric_distribution<int> geometric(rate);
    Bytes bytes(kChunkSize);
    for (std::byte& each : bytes) each = static_cast<std::byte>(geometric(generator));
    const double entropy = -((1 - rate) * std::log2(1 - rate) + rate * std::log2(rate)) / rate;
    EXPECT_LT(8 * round_trip(bytes, {"float8", 1}), std::max(entropy, 1.0) + 0.45) << rate;
  }
}

TEST_F(Codecs, DataThatMisleadsTheSampleStillComesBack) {
  Bytes bytes = random_bytes(kChunkSize, 1);
  for (std::size_t i = 1; i < bytes.size(); i += 257) bytes[i] &= std::byte{3};
  round_trip(bytes, {"float8", 1}, Codec::kRaw);
}

TEST_F(Codecs, LengthsNeedNotBeWholeElements) {
  for (const std::uint32_t width : {1, 2, 4, 8}) {
    Bytes weights = random_weights(kChunkSize / 2, 2, width);
    for (const std::size_t length : {kChunkSize, kChunkSize - 1, 4099UL, 129UL, 127UL, 7UL, 1UL}) {
      weights.resize(length);
      round_trip(weights, {"float", width});
    }
  }
}

TEST_F(Codecs, ADocumentsDeltaFindsWhatHasMoved) {
  const Elements document = Elements::of(DType::document());
  for (const std::size_t size : {std::size_t{3000}, kChunkSize}) {
    const Bytes base = random_bytes(size, 1);
    Bytes edited(base.begin() + 7, base.end() - 500);
    edited.insert(edited.begin() + 1000, 33, std::byte{1});
    const Encoded delta = encoder_.encode_delta(edited, base, document);
    EXPECT_LT(delta.bytes.size(), 100);
    EXPECT_TRUE(std::ranges::equal(decoder_.decode(delta, edited.size(), base), edited));
    EXPECT_THROW(decoder_.decode(delta, edited.size(), ByteSpan(base).first(9)), CorruptError);
    round_trip(Bytes(size), DType::document());
  }
}

TEST_F(Codecs, DamagedEncodingsAreRefusedOrKeepTheirLength) {
  const Bytes weights = random_weights(4000, 2, 1);
  std::mt19937 generator(1);
  Bytes base = weights;
  for (std::size_t i = 0; i < base.size(); i += 1 + generator() % 80) base[i] ^= std::byte{3};
  for (const Codec codec : {Codec::kZstd, Codec::kPlanes, Codec::kChanges}) {
    const Elements elements = codec == Codec::kZstd ? Elements{} : Elements::of({"bfloat16", 2});
    const Encoded sound = codec == Codec::kChanges ? encoder_.encode_delta(weights, base, elements)
                                                   : encoder_.encode(weights, elements);
    int refused = 0;
    for (int trial = 0; trial < 1000; ++trial) {
      Bytes damaged(sound.bytes.begin(), sound.bytes.end());
      damaged[generator() % (trial % 2 == 0 ? 16 : damaged.size())] ^= std::byte{1}
                                                                       << generator() % 8;
      if (trial % 5 == 0) damaged.resize(generator() % damaged.size());
      try {
        EXPECT_EQ(decoder_.decode({sound.codec, damaged}, weights.size(), base).size(),
                  weights.size());
      } catch (const CorruptError&) {
        ++refused;
      }
    }
    EXPECT_GE(refused, 200);
  }
  EXPECT_ERROR(decoder_.decode({Codec{200}, weights}, 10), FormatError, "upgrade");
}

}  // namespace
}  // namespace tensorcas::test
