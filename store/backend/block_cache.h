#pragma once

// A BlockCache turns many small reads of remote files into few large ones, which all threads share.
// What it has of a file goes when that is closed, so that no later operation mistakes it for what
// the server has.

#include <deque>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "tensorcas/buffer.h"

namespace tensorcas {

class BlockCache {
 public:
  using Read = std::function<std::size_t(std::uint64_t offset, MutableByteSpan into)>;

  /// A file that some thread has open. It must not outlive its cache.
  class File {
   public:
    File(BlockCache& cache, std::string name, Read from_server)
        : cache_(cache), name_(std::move(name)), from_server_(std::move(from_server)) {}
    File(const File&) = delete;
    File& operator=(const File&) = delete;
    ~File();

    /// Asks the server for exactly this range, unless it is at hand.
    std::size_t read(std::uint64_t offset, MutableByteSpan into);
    /// Asks for what lies around it too, and for more the more often that has not been enough.
    std::size_t read_among_others(std::uint64_t offset, MutableByteSpan into);
    /// Starts one request for the range, on another thread.
    void prefetch(std::uint64_t offset, std::uint64_t size);

   private:
    friend BlockCache;
    struct Block {
      const File* file;
      std::uint64_t begin;
      std::uint64_t end;
      std::shared_future<Bytes> bytes;
    };

    // The caller of these two holds the lock.
    const Block* block_with(std::uint64_t begin, std::uint64_t end) const;
    /// The blocks that had to make room go into `evicted`, to be destroyed without the lock.
    Block add_block(std::uint64_t begin, std::uint64_t end, std::launch how,
                    std::deque<Block>& evicted);
    std::size_t read_from(const Block& block, std::uint64_t offset, MutableByteSpan into);

    BlockCache& cache_;
    std::string name_;
    Read from_server_;
    std::map<std::uint64_t, int> misses_;  // For each stretch of the size of a large block.
  };

  std::shared_ptr<File> open(const std::string& name, Read from_server);

 private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<File>> open_;
  std::deque<File::Block> blocks_;  // Oldest first.
};

}  // namespace tensorcas
