#pragma once

// KeptBases holds copies of the chunks that a process's next save is expected to take differences
// from, so that it need not read them back from the store. They lie in staging memory that pending
// saves leave unused.
//
// It is only a cache. Between saves the kernel may take its pages back, so whoever copies a chunk
// out must compare its checksum. Any thread may use it.

#include <mutex>
#include <unordered_map>

#include "support/block_pool.h"
#include "tensorcas/address.h"
#include "tensorcas/buffer.h"

namespace tensorcas {

class KeptBases {
 public:
  /// The limit starts at 0. If it is passed already, blocks go back to their pool.
  void set_limit(std::uint64_t bytes);

  /// Returns false if it has no such chunk.
  bool copy_out(const Address& address, MutableByteSpan into);
  /// Takes a copy if it has room, or can use that of `replaced`, which it forgets in any case. The
  /// pool must outlive this.
  void keep(const Address& address, ByteSpan bytes, const Address& replaced, BlockPool& pool);
  void forget(const Address& address);

  /// Forgets the chunks in blocks that the kernel has taken back since the last save.
  void begin_save();
  /// Forgets what the last few saves have not kept, and offers the pages to the kernel.
  void end_save();

 private:
  struct Kept {
    std::shared_ptr<std::byte> memory;  // It shares in its block.
    std::size_t size = 0;
    std::uint64_t save = 0;
  };

  /// Null if there is no room.
  std::shared_ptr<std::byte> allocate(std::size_t size, BlockPool& pool);
  std::uint64_t held_bytes();
  void forget_chunks_in(std::span<const std::weak_ptr<std::byte>> blocks);

  std::mutex mutex_;
  std::unordered_map<Address, Kept> chunks_;
  std::vector<std::weak_ptr<std::byte>> blocks_;
  std::size_t used_of_last_block_ = 0;
  std::uint64_t limit_ = 0;
  std::uint64_t saves_ = 0;
};

}  // namespace tensorcas
