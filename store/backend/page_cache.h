#pragma once

// A PageCacheLoader brings parts of a file on a local disk into the page cache, in huge pages where
// the kernel and the file system have those. The usual hint, POSIX_FADV_WILLNEED, always takes
// small pages. Those cost several times the CPU time, and reach the disk as many small pieces.

#include <cstddef>
#include <cstdint>

namespace tensorcas {

class PageCacheLoader {
 public:
  /// For a file of this size. If that cannot be mapped, load() does nothing.
  PageCacheLoader(int fd, std::uint64_t size);
  PageCacheLoader(const PageCacheLoader&) = delete;
  PageCacheLoader& operator=(const PageCacheLoader&) = delete;
  ~PageCacheLoader();

  /// Loads the huge pages that lie wholly within the range, and waits for them. It reports no
  /// failure, since the read that follows will meet it too.
  void load(std::uint64_t offset, std::uint64_t size) const;

 private:
  std::byte* mapping_ = nullptr;  // It is never read, so a damaged file raises no SIGBUS.
  std::uint64_t size_;
};

}  // namespace tensorcas
