#include "kernels/cpu/blake3.h"

#include <sys/mman.h>

#include "tensorcas/hash.h"
#include "tests/cpp/support/b3sum.h"
#include "tests/cpp/support/fixtures.h"
#include "tests/cpp/support/simd.h"

namespace tensorcas::test {
namespace {

class Blake3 : public FolderTest {
 protected:
  Blake3() {
    for (const std::size_t length : boundary_lengths()) {
      inputs_.push_back(ByteSpan(data_).subspan(length % 17, length));
    }
  }

  Bytes data_ = random_bytes(5 * kMiB + 77, 1);
  std::vector<ByteSpan> inputs_;
};

TEST_F(Blake3, EveryPathEqualsB3sumOnBoundaryLengths) {
  for (const std::string context : {"", "a context"}) {
    const auto mode =
        context.empty() ? kernels::Blake3Mode::plain() : kernels::Blake3Mode::derive_key(context);
    const std::vector<Address> expected = b3sum(inputs_, root_, context);
    ASSERT_EQ(expected.size(), inputs_.size());
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      SCOPED_TRACE(inputs_[i].size());
      EXPECT_EQ(kernels::blake3_reference(inputs_[i], mode), expected[i]);
      for_each_simd_target([&] { EXPECT_EQ(kernels::blake3(inputs_[i], mode), expected[i]); });
    }
  }
}

TEST_F(Blake3, ThreadsDoNotChangeTheHash) {
  const Address expected = b3sum({data_}, root_).at(0);
  for (const int threads : {0, 1, 2, 7}) EXPECT_EQ(blake3(data_, threads), expected);
}

TEST_F(Blake3, AChunksAddressIsItsPlainHash) {
  const ByteSpan bytes = ByteSpan(data_).first(2 * kChunkSize + 1);
  const std::vector<ConstBuffer> buffers = {{}, {bytes.data(), bytes.size()}, {bytes.data(), 3}};
  EXPECT_EQ(hash_chunks(buffers),
            b3sum({bytes.first(kChunkSize), bytes.subspan(kChunkSize, kChunkSize), bytes.last(1),
                   bytes.first(3)},
                  root_));
}

TEST_F(Blake3, NeverReadsPastItsInput) {
  constexpr std::size_t kGuard = 1 << 16;
  auto* pages = static_cast<std::byte*>(
      mmap(nullptr, kMiB + kGuard, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(mprotect(pages + kMiB, kGuard, PROT_NONE), 0);
  for (const std::size_t length : boundary_lengths()) {
    const ByteSpan input(pages + kMiB - length, length);
    const Address expected = kernels::blake3_reference(input);
    for_each_simd_target([&] { EXPECT_EQ(blake3(input), expected); });
  }
  munmap(pages, kMiB + kGuard);
}

TEST_F(Blake3, HashesPastFourGiB) {
  if (kSanitized) GTEST_SKIP() << "too slow under a sanitizer";
  constexpr std::size_t kSize = (std::size_t{4} << 30) + 1025;
  auto* zeros = static_cast<std::byte*>(mmap(nullptr, kSize, PROT_READ | PROT_WRITE,
                                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  madvise(zeros, kSize, MADV_HUGEPAGE);
  zeros[kSize - 1] = std::byte{'x'};
  // { head -c $((4 * 2**30 + 1024)) /dev/zero; printf x; } | b3sum
  EXPECT_EQ(blake3({zeros, kSize}, 0).hex(),
            "ca6144269bf8b9926660a5384ba6b322bcfe2486a8b3ed026afb67b3d0d74cc5");
  const ConstBuffer buffer{zeros, kSize};
  EXPECT_EQ(hash_chunks({&buffer, 1}).back(), blake3({zeros + kSize - 1025, 1025}));
  munmap(zeros, kSize);
}

TEST_F(Blake3, AddressesParseFromHex) {
  const Address address = blake3(data_);
  EXPECT_EQ(Address::from_hex(address.hex()), address);
  for (const std::string& text :
       {std::string(), std::string(63, 'a'), std::string(63, 'a') + "g"}) {
    EXPECT_ERROR(Address::from_hex(text), InvalidArgumentError, "64 hexadecimal digits");
  }
}

}  // namespace
}  // namespace tensorcas::test
