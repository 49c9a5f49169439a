#pragma once

// A BlockPool hands out page-aligned blocks of host memory, which it allocates on demand up to a
// limit and then reuses. A forked child inherits none of their pages. The pool must outlive its
// blocks.

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace tensorcas {

class BlockPool {
 public:
  static constexpr std::size_t kBlockSize = std::size_t{4} << 20;
  using Block = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

  /// For a pool that lasts. It has no limit, and the kernel may take the pages of idle blocks back.
  BlockPool() : unallocated_(SIZE_MAX), yields_idle_pages_(true) {}
  /// The limit is rounded down to whole blocks, but is at least two.
  explicit BlockPool(std::size_t max_bytes);
  BlockPool(const BlockPool&) = delete;
  BlockPool& operator=(const BlockPool&) = delete;
  ~BlockPool();

  /// Waits while every block is in use.
  Block acquire();

  /// Whether the kernel has taken back the pages of a block that was in use before. Blocks are
  /// filled from their start, so this looks at the first page.
  static bool was_reclaimed(std::byte* block);

 private:
  std::mutex mutex_;
  std::condition_variable returned_;
  std::vector<std::byte*> free_;
  std::size_t unallocated_;
  bool yields_idle_pages_ = false;
};

}  // namespace tensorcas
