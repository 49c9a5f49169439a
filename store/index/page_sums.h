#pragma once

// PageSums holds a checksum for each page of the index. They lie in the seal, after its header, in
// blocks that are read when they are first needed. A directory follows with a checksum for each
// block, and the header has a checksum of the directory.
//
// So the header vouches for every page, and neither file needs a sync: whichever writes a power cut
// loses, a stale page cannot pass by agreeing with a stale block.

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "tensorcas/buffer.h"

namespace tensorcas {

class PageSums {
 public:
  using Sum = std::uint32_t;

  /// The bytes at the start of the seal that are left to IndexFile.
  static constexpr std::size_t kHeaderSize = 48;

  /// For a new file.
  PageSums() = default;
  /// `seal_fd` must stay open. The caller checks directory() before it trusts the rest.
  PageSums(int seal_fd, std::uint64_t page_count);

  ByteSpan directory() const { return std::as_bytes(std::span(directory_)); }

  Sum get(std::uint64_t page) { return block(page / kSumsInBlock).sums[page % kSumsInBlock]; }
  void grow(std::uint64_t page_count);
  void set(std::uint64_t page, Sum sum);
  /// Writes what has changed, and brings directory() up to date.
  void save(int seal_fd);

 private:
  static constexpr std::size_t kSumsInBlock = 1024;
  struct Block {
    std::array<Sum, kSumsInBlock> sums{};
    bool is_changed = false;

    Sum own_sum() const;
  };

  static std::size_t blocks_for(std::uint64_t pages) { return (pages - 1) / kSumsInBlock + 1; }
  static std::size_t offset_of(std::size_t block) {
    return kHeaderSize + block * sizeof(Block::sums);
  }
  Block& block(std::size_t number);

  int seal_fd_ = -1;
  std::vector<Sum> directory_;
  std::vector<std::unique_ptr<Block>> blocks_;
};

}  // namespace tensorcas
