#include "kernels/cpu/word_edits.h"

#include "tests/cpp/support/fixtures.h"
#include "tests/cpp/support/simd.h"

namespace tensorcas::test {
namespace {

TEST(WordEdits, TurnOneVersionIntoTheOtherOnEveryTarget) {
  for_each_simd_target([] {
    for (const std::size_t words : {0, 1, 63, 64, 65, 1000}) {
      Bytes before = random_bytes(4 * words + 1, words);  // The words start at an odd address.
      Bytes after = before;
      std::size_t changed = 0;
      for (std::size_t word = 0; word < words; word += 1 + word % 7, ++changed)
        after[1 + 4 * word + word % 4] ^= std::byte{0x80};
      std::vector<kernels::WordEdit> edits(changed);
      const auto find = [&](std::size_t room) {
        return kernels::find_word_edits(before.data() + 1, after.data() + 1, words,
                                        std::span(edits).first(room));
      };
      EXPECT_TRUE(changed == 0 || !find(changed - 1));
      ASSERT_EQ(find(changed), changed);
      kernels::apply_word_edits(edits, before.data() + 1);
      EXPECT_TRUE(before == after);
    }
  });
}

}  // namespace
}  // namespace tensorcas::test
