#include "support/block_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <new>

#include "support/posix.h"

namespace tensorcas {
namespace {

/// One block outlives its pool, which spares the next small save from having it cleared.
std::atomic<std::byte*> spare_block;

std::byte* new_block() {
  if (std::byte* spare = spare_block.exchange(nullptr)) return spare;
  constexpr std::size_t kSize = BlockPool::kBlockSize;
  void* memory = mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  madvise(memory, kSize, MADV_WIPEONFORK);
  advise_huge_pages({static_cast<std::byte*>(memory), kSize});
  return static_cast<std::byte*>(memory);
}

}  // namespace

BlockPool::BlockPool(std::size_t max_bytes)
    : unallocated_(std::max<std::size_t>(max_bytes / kBlockSize, 2)) {
  free_.reserve(unallocated_);
}

BlockPool::~BlockPool() {
  for (std::byte* block : free_) {
    if (std::byte* other = spare_block.exchange(block)) munmap(other, kBlockSize);
  }
}

bool BlockPool::was_reclaimed(std::byte* block) {
  unsigned char page_state = 0;
  return mincore(block, 1, &page_state) == 0 && (page_state & 1) == 0;
}

BlockPool::Block BlockPool::acquire() {
  std::unique_lock lock(mutex_);
  returned_.wait(lock, [&] { return !free_.empty() || unallocated_ > 0; });
  // A reclaimed block would come back one small page at a time, and a new one gets huge pages.
  while (yields_idle_pages_ && !free_.empty() && was_reclaimed(free_.back())) {
    munmap(free_.back(), kBlockSize);
    free_.pop_back();
  }
  if (free_.empty()) {
    free_.push_back(new_block());
    --unallocated_;
  }
  std::byte* block = free_.back();
  free_.pop_back();
  return {block, [this](std::byte* returned) {
            if (yields_idle_pages_) madvise(returned, kBlockSize, MADV_FREE);
            const std::lock_guard guard(mutex_);
            free_.push_back(returned);
            returned_.notify_one();
          }};
}

}  // namespace tensorcas
