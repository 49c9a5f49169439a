#include "support/block_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "support/posix.h"

namespace tensorcas {

BlockPool::BlockPool(std::size_t max_bytes)
    : unallocated_(std::max<std::size_t>(max_bytes / kBlockSize, 2)) {
  free_.reserve(unallocated_);
}

BlockPool::~BlockPool() {
  for (std::byte* block : free_) munmap(block, kBlockSize);
}

BlockPool::Block BlockPool::acquire() {
  std::unique_lock lock(mutex_);
  returned_.wait(lock, [&] { return !free_.empty() || unallocated_ > 0; });
  if (free_.empty()) {
    void* memory =
        mmap(nullptr, kBlockSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    madvise(memory, kBlockSize, MADV_WIPEONFORK);
    advise_huge_pages({free_.emplace_back(static_cast<std::byte*>(memory)), kBlockSize});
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
