#pragma once

// A WriteGuard checks, for one write transaction, every page of the file that LMDB is about to
// read. LMDB trusts them all, and would crash on a damaged one or copy it under a new checksum.
//
// The guard sees only the committed tree, which LMDB's departs from as the transaction goes on:
//
// - A put splits only pages that it has copied, so every other page keeps its range of keys.
// - An erase may shift entries between neighbouring pages, and move the key that separates two.
//   So each one widens the neighbourhood that is checked from then on, by two pages on each side.
// - An erase may do the same to branches, for which LMDB reads the first leaf below each. Once a
//   branch has split or merged there is no telling which those are, and the whole tree is checked.
//
// It also checks the whole tree once that is cheaper than going on key by key.

#include <string_view>
#include <vector>

#include "store/index/checked_pages.h"

namespace tensorcas {

class WriteGuard {
 public:
  /// Checks the lists of free pages, which any write reads.
  explicit WriteGuard(CheckedPages& pages);

  /// Before LMDB gets or puts `key`.
  void before_access(std::string_view key) { check_around(key, 2 * erases_, 1); }
  /// Before LMDB moves to an entry on either side of `key`.
  void before_move(std::string_view key) { check_around(key, 2 * erases_ + 1, 1); }
  /// `branch_pages` is how many LMDB's tree has now.
  void before_erase(std::string_view key, std::uint64_t branch_pages);

  /// Whether the transaction may write to a page.
  bool is_free(lmdb::PageNumber number) const {
    return number >= is_free_.size() || is_free_[number];
  }

 private:
  /// Checks `radius` pages on each side of the path to `key`, at the lowest `heights`.
  void check_around(std::string_view key, std::uint64_t radius, unsigned heights);
  void check_values(const lmdb::Page& leaf);
  void check_all();

  CheckedPages& pages_;
  std::vector<bool> is_free_;
  std::uint64_t erases_ = 0;
  std::uint64_t visits_ = 0;
  bool is_all_checked_;
  // The keys of the leaf that was checked last. Writes that come in order seldom leave it.
  std::optional<std::string_view> leaf_begin_;
  std::optional<std::string_view> leaf_end_;
};

}  // namespace tensorcas
