#pragma once

// A BlockCache turns many small reads of remote files into few large ones, which all threads share.
// A file's blocks go when it is closed, so that no later operation mistakes them for what the
// server has.

#include <deque>
#include <functional>
#include <future>
#include <map>
#include <mutex>

#include "tensorcas/buffer.h"

namespace tensorcas {

class BlockCache {
 public:
  using Read = std::function<std::size_t(std::uint64_t offset, MutableByteSpan into)>;

  /// A file that some thread has open. It must not outlive its cache.
  class File {
   public:
    File(BlockCache& cache, std::string name, std::uint64_t size)
        : cache_(cache), name_(std::move(name)), size_(size) {}
    File(const File&) = delete;
    File& operator=(const File&) = delete;
    ~File();

    std::uint64_t size() const { return size_; }
    /// The range lies within the file.
    std::size_t read(std::uint64_t offset, MutableByteSpan into, const Read& from_server);

   private:
    std::size_t read_in_block(std::uint64_t offset, MutableByteSpan into, const Read& from_server);

    BlockCache& cache_;
    std::string name_;
    std::uint64_t size_;
    std::map<std::uint64_t, int> misses_;  // By block.
  };

  /// Null unless it is open already.
  std::shared_ptr<File> find(const std::string& name);
  std::shared_ptr<File> open(const std::string& name, std::uint64_t size);

 private:
  struct Block {
    const File* file;
    std::uint64_t number;
    std::shared_future<Bytes> bytes;
  };

  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<File>> open_;
  std::deque<Block> blocks_;  // Oldest first.
};

}  // namespace tensorcas
