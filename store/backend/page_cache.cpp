#include "store/backend/page_cache.h"

#include <sys/mman.h>

#include <algorithm>

#include "support/posix.h"

namespace tensorcas {

PageCacheLoader::PageCacheLoader(int fd, std::uint64_t size) : size_(size) {
  const auto delay = delay_fork();
  void* mapping = mmap(nullptr, size, PROT_READ, MAP_SHARED, fd, 0);
  if (mapping == MAP_FAILED) return;
  mapping_ = static_cast<std::byte*>(mapping);
  madvise(mapping, size, MADV_DONTFORK);  // A child would keep a deleted file's space in use.
  // With these two, a fault reads the huge page around it, and nothing more.
  madvise(mapping, size, MADV_HUGEPAGE);
  madvise(mapping, size, MADV_RANDOM);
}

PageCacheLoader::~PageCacheLoader() {
  if (mapping_ != nullptr) munmap(mapping_, size_);
}

void PageCacheLoader::load(std::uint64_t offset, std::uint64_t size) const {
  constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ, from Linux 5.14.
  if (mapping_ == nullptr) return;
  const std::uint64_t end = std::min(offset + size, size_) / kHugePageSize;
  for (std::uint64_t page = (offset + kHugePageSize - 1) / kHugePageSize; page < end; ++page) {
    std::byte* first = mapping_ + page * kHugePageSize;
    if (madvise(first, 1, kPopulateRead) != 0) return;
    madvise(first, kHugePageSize, MADV_DONTNEED);  // It stays cached, but not as this process's.
  }
}

}  // namespace tensorcas
