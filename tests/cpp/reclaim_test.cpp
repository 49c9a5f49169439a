// What happens when the kernel takes back the pages of staging memory between saves.

#include <sys/mman.h>

#include "store/context/kept_bases.h"
#include "support/block_pool.h"
#include "tests/cpp/support/fixtures.h"

namespace tensorcas::test {
namespace {

void reclaim_first_page(std::byte* block) { ASSERT_EQ(madvise(block, 1, MADV_DONTNEED), 0); }

/// Leaves one block in the pool, with ones in all its bytes.
std::byte* use_a_block(BlockPool& pool) {
  BlockPool::Block block = pool.acquire();
  std::byte* const memory = block.get();
  std::fill_n(memory, BlockPool::kBlockSize, std::byte{1});
  EXPECT_FALSE(BlockPool::was_reclaimed(memory));
  block.reset();
  return memory;
}

TEST(Reclaim, APoolReplacesAReclaimedBlockWithANewOne) {
  BlockPool pool;
  const BlockPool::Block spare = pool.acquire();  // An earlier pool may have left this one behind.
  std::byte* const idle = use_a_block(pool);
  reclaim_first_page(idle);
  EXPECT_TRUE(BlockPool::was_reclaimed(idle));
  EXPECT_EQ(pool.acquire().get()[BlockPool::kBlockSize - 1], std::byte{0});
}

TEST(Reclaim, ASaveForgetsOnlyTheBasesInReclaimedBlocks) {
  BlockPool pool;
  std::byte* const first_block = use_a_block(pool);
  const Bytes bytes = random_bytes(BlockPool::kBlockSize, 1);
  const Address lost{{1}};
  const Address intact{{2}};
  KeptBases kept;
  kept.set_limit(2 * BlockPool::kBlockSize);
  kept.keep(lost, bytes, lost, pool);
  kept.keep(intact, bytes, intact, pool);

  reclaim_first_page(first_block);
  kept.begin_save();
  Bytes copy(bytes.size());
  EXPECT_FALSE(kept.copy_out(lost, copy));
  EXPECT_TRUE(kept.copy_out(intact, copy));
  EXPECT_TRUE(copy == bytes);
}

}  // namespace
}  // namespace tensorcas::test
