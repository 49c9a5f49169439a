#pragma once

// CheckedPages maps the index's file, and compares each page with its checksum before handing it
// out for the first time. So the cost follows what is read, and not the size of the file. Checks of
// a page's structure would cost as much, and would pass an older version of it or an altered key.
//
// A PageCursor finds entries in those pages. Reads use one in place of LMDB, which would have to
// search a second time for the pages that had just been checked.

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "store/index/lmdb_layout.h"
#include "store/index/page_sums.h"

namespace tensorcas {

class CheckedPages {
 public:
  using PageFilter = std::function<bool(lmdb::PageNumber)>;
  using LeafVisitor = std::function<void(const lmdb::Page&)>;

  /// For a file that has had no commit. The descriptors must stay open.
  CheckedPages(int data_fd, std::size_t size);
  /// For a file of which save_sums() returned `sealed`.
  CheckedPages(int data_fd, std::size_t size, int seal_fd, std::uint64_t sealed);

  const lmdb::Meta& meta() const { return meta_; }
  std::uint64_t page_count() const { return meta_.last_page + 1; }

  lmdb::Page page(lmdb::PageNumber number);
  ByteSpan value(const lmdb::Page& leaf, std::size_t i);
  /// Checks a tree's branches and leaves.
  void each_leaf(const lmdb::Tree& tree, const LeafVisitor& visit);
  /// Checks the first two pages now, and any other when it is next used.
  void check_again();

  /// Follows a commit, which left the file with `size` bytes and can have written only the pages
  /// that `was_free` accepts. No other page gets a new checksum, which would hide its damage.
  void adopt_commit(std::size_t size, const PageFilter& was_free);
  /// Returns the checksum for the seal's header.
  std::uint64_t save_sums(int seal_fd);

 private:
  struct Unmap {
    std::size_t size;
    void operator()(std::byte* address) const;
  };

  void map(std::size_t size);
  ByteSpan file() const { return {mapping_.get(), mapping_.get_deleter().size}; }
  std::array<lmdb::Meta, 2> both_metas() const;
  void read_meta();
  std::uint64_t overall_sum() const;
  ByteSpan bytes_at(lmdb::PageNumber number, std::size_t size) const;
  void walk(lmdb::PageNumber number, unsigned depth, const PageFilter& enter,
            const LeafVisitor& visit);

  int data_fd_;
  std::unique_ptr<std::byte, Unmap> mapping_;
  lmdb::Meta meta_{};
  PageSums sums_;
  std::uint64_t sealed_ = 0;
  std::vector<bool> is_checked_;
};

/// A place among the committed entries. After a move that returns false, it is on no entry.
class PageCursor {
 public:
  enum class Direction { kBack, kForward };

  explicit PageCursor(CheckedPages& pages) : pages_(pages), depth_(pages.meta().entries.depth) {}

  /// Goes to the leaf where `key` belongs, and returns whether it is there.
  bool find(std::string_view key);
  /// Goes to the first entry that is not before `key`.
  bool seek(std::string_view key);
  bool last();
  bool next();
  bool previous();
  /// Goes to the first entry below the next page at a height, where that of a leaf is 0.
  bool step(unsigned height, Direction direction);
  /// Goes to the first entry below the current page at a height.
  void rewind(unsigned height);

  /// The lowest key that belongs in a later leaf, or nothing if this is the last.
  std::optional<std::string_view> end_of_leaf() const;
  const lmdb::Page& leaf() const { return path_[0].page; }
  std::string_view key() const { return leaf().key(path_[0].at); }
  ByteSpan value() const { return pages_.value(leaf(), path_[0].at); }

 private:
  struct Place {
    lmdb::Page page;
    std::size_t at = 0;
  };

  /// Loads the page that the path leads to at a height.
  Place& enter(unsigned height);

  CheckedPages& pages_;
  unsigned depth_;
  std::array<Place, lmdb::kMaxDepth> path_;  // By height.
};

}  // namespace tensorcas
