#include "store/index/write_guard.h"

namespace tensorcas {

WriteGuard::WriteGuard(CheckedPages& pages)
    : pages_(pages),
      is_free_(pages.page_count()),
      is_all_checked_(pages.meta().entries.depth == 0) {
  pages_.each_leaf(pages_.meta().free_lists, [&](const lmdb::Page& leaf) {
    for (std::size_t i = 0; i < leaf.count(); ++i) {
      const ByteSpan list = pages_.value(leaf, i);  // A count, and then the pages.
      for (auto at = lmdb::field_at<std::uint64_t>(list, 0); at > 0; --at) {
        const auto number = lmdb::field_at<lmdb::PageNumber>(list, at * sizeof(lmdb::PageNumber));
        lmdb::expect_intact(number < is_free_.size());
        is_free_[number] = true;
      }
    }
  });
}

void WriteGuard::before_erase(std::string_view key, std::uint64_t branch_pages) {
  const lmdb::Tree& tree = pages_.meta().entries;
  if (branch_pages != tree.branch_pages) check_all();
  check_around(key, 2 * ++erases_ + 1, tree.depth);
}

void WriteGuard::check_around(std::string_view key, std::uint64_t radius, unsigned heights) {
  if (radius == 0 && leaf_begin_ && key >= *leaf_begin_ && (!leaf_end_ || key < *leaf_end_)) return;
  visits_ += (2 * radius + 1) * heights;
  if (visits_ > 2 * pages_.meta().entries.leaf_pages) check_all();
  if (is_all_checked_) return;

  PageCursor centre(pages_);
  centre.find(key);
  check_values(centre.leaf());
  leaf_begin_ = centre.leaf().key(0);
  leaf_end_ = centre.end_of_leaf();
  for (unsigned height = 0; height < heights && radius > 0; ++height) {
    centre.rewind(height);
    for (const auto direction : {PageCursor::Direction::kBack, PageCursor::Direction::kForward}) {
      PageCursor cursor = centre;
      for (std::uint64_t i = 0; i < radius && cursor.step(height, direction); ++i) {
        if (height == 0) check_values(cursor.leaf());
      }
    }
  }
}

void WriteGuard::check_values(const lmdb::Page& leaf) {
  if (pages_.meta().entries.overflow_pages == 0) return;
  for (std::size_t i = 0; i < leaf.count(); ++i) pages_.value(leaf, i);
}

void WriteGuard::check_all() {
  if (is_all_checked_) return;
  pages_.each_leaf(pages_.meta().entries, [&](const lmdb::Page& leaf) { check_values(leaf); });
  is_all_checked_ = true;
}

}  // namespace tensorcas
