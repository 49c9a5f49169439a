#include "kernels/cpu/stream_copy.h"

#include "tests/cpp/support/fixtures.h"

namespace tensorcas::test {
namespace {

TEST(StreamCopy, CopiesAtAnyAlignmentAndNothingMore) {
  for (const std::size_t size : {0, 1, 16383, 16384, 16385, 20031}) {
    const Bytes source = random_bytes(size + 1, size);
    for (std::size_t offset = 0; offset <= 64; ++offset) {
      Bytes target(size + 128, std::byte{7});
      Bytes expected = target;
      std::copy_n(source.data() + 1, size, expected.data() + offset);
      kernels::stream_copy(ByteSpan(source).subspan(1), target.data() + offset);
      ASSERT_TRUE(target == expected) << size << " bytes at " << offset;
    }
  }
}

}  // namespace
}  // namespace tensorcas::test
