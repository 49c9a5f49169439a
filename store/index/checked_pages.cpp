#include "store/index/checked_pages.h"

#include <lmdb.h>
#include <sys/mman.h>

#include <cerrno>

#include "support/checksum.h"

static_assert(MDB_VERSION_MAJOR == 0 && MDB_VERSION_MINOR == 9, "see lmdb_layout.h");

namespace tensorcas {
namespace {

using lmdb::expect_intact;

PageSums::Sum sum_of_page(const lmdb::Page& page) {
  // Asking for all of it at once spares the wait for each line in turn.
  constexpr std::size_t kCacheLine = 64;
  const ByteSpan nodes = page.after_gap();
  for (std::size_t i = 0; i < nodes.size(); i += kCacheLine) __builtin_prefetch(&nodes[i]);
  return static_cast<PageSums::Sum>(checksum(page.before_gap(), checksum(nodes)));
}

PageSums::Sum sum_of_overflow(ByteSpan run) { return static_cast<PageSums::Sum>(checksum(run)); }

/// As a.compare(b). Most keys differ early, and are told apart without a call.
int compare_keys(std::string_view a, std::string_view b) {
  std::uint64_t start_of_a = 0;
  std::uint64_t start_of_b = 0;
  if (a.size() >= sizeof start_of_a && b.size() >= sizeof start_of_b) {
    std::memcpy(&start_of_a, a.data(), sizeof start_of_a);
    std::memcpy(&start_of_b, b.data(), sizeof start_of_b);
  }
  if (start_of_a == start_of_b) return a.compare(b);
  return __builtin_bswap64(start_of_a) < __builtin_bswap64(start_of_b) ? -1 : 1;
}

}  // namespace

CheckedPages::CheckedPages(int data_fd, std::size_t size) : data_fd_(data_fd) {
  map(size);
  read_meta();
}

CheckedPages::CheckedPages(int data_fd, std::size_t size, int seal_fd, std::uint64_t sealed)
    : CheckedPages(data_fd, size) {
  sums_ = PageSums(seal_fd, page_count());
  sealed_ = sealed;
  check_again();
}

lmdb::Page CheckedPages::page(lmdb::PageNumber number) {
  const lmdb::Page found(bytes_at(number, meta_.free_lists.page_size));
  if (!is_checked_[number]) {
    expect_intact(sum_of_page(found) == sums_.get(number));
    is_checked_[number] = true;
  }
  return found;
}

ByteSpan CheckedPages::value(const lmdb::Page& leaf, std::size_t i) {
  const auto number = leaf.overflow_page(i);
  if (!number) return leaf.local_value(i);
  const ByteSpan run = bytes_at(*number, lmdb::kPageHeaderSize + leaf.value_size(i));
  if (!is_checked_[*number]) {
    expect_intact(sum_of_overflow(run) == sums_.get(*number));
    is_checked_[*number] = true;
  }
  return run.subspan(lmdb::kPageHeaderSize);
}

void CheckedPages::each_leaf(const lmdb::Tree& tree, const LeafVisitor& visit) {
  walk(
      tree.root, tree.depth, [](lmdb::PageNumber /*number*/) { return true; }, visit);
}

void CheckedPages::check_again() {
  expect_intact(overall_sum() == sealed_);
  is_checked_.assign(page_count(), false);
}

void CheckedPages::adopt_commit(std::size_t size, const PageFilter& was_free) {
  if (size != file().size()) map(size);
  read_meta();
  sums_.grow(page_count());
  is_checked_.resize(page_count());

  const auto adopt_page = [&](lmdb::PageNumber number) {
    if (!was_free(number)) return false;
    sums_.set(number, sum_of_page(lmdb::Page(bytes_at(number, meta_.free_lists.page_size))));
    is_checked_[number] = true;
    return true;
  };
  const auto adopt_values = [&](const lmdb::Page& leaf) {
    for (std::size_t i = 0; i < leaf.count(); ++i) {
      if (const auto number = leaf.overflow_page(i); number && was_free(*number)) {
        const ByteSpan run = bytes_at(*number, lmdb::kPageHeaderSize + leaf.value_size(i));
        sums_.set(*number, sum_of_overflow(run));
      }
    }
  };
  for (const lmdb::Tree& tree : {meta_.free_lists, meta_.entries}) {
    walk(tree.root, tree.depth, adopt_page, adopt_values);
  }
}

std::uint64_t CheckedPages::save_sums(int seal_fd) {
  sums_.save(seal_fd);
  return sealed_ = overall_sum();
}

void CheckedPages::Unmap::operator()(std::byte* address) const { munmap(address, size); }

void CheckedPages::map(std::size_t size) {
  expect_intact(size > 0);
  void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, data_fd_, 0);
  if (address == MAP_FAILED) check_index(errno);
  mapping_ = {static_cast<std::byte*>(address), Unmap{size}};
}

std::array<lmdb::Meta, 2> CheckedPages::both_metas() const {
  const auto first = lmdb::field_at<lmdb::Meta>(file(), lmdb::kPageHeaderSize);
  return {first,
          lmdb::field_at<lmdb::Meta>(file(), first.free_lists.page_size + lmdb::kPageHeaderSize)};
}

void CheckedPages::read_meta() {
  const auto [first, second] = both_metas();
  meta_ = second.transaction > first.transaction ? second : first;
  const std::size_t page_size = meta_.free_lists.page_size;
  expect_intact(page_size == first.free_lists.page_size && page_size > sizeof meta_ &&
                meta_.last_page < file().size() / page_size &&
                meta_.entries.depth <= lmdb::kMaxDepth);
}

std::uint64_t CheckedPages::overall_sum() const {
  std::uint64_t sum = checksum(sums_.directory());
  for (const lmdb::PageNumber number : {0, 1}) {
    sum = checksum(bytes_at(number, lmdb::kPageHeaderSize + sizeof meta_), sum);
  }
  return sum;
}

ByteSpan CheckedPages::bytes_at(lmdb::PageNumber number, std::size_t size) const {
  expect_intact(number <= meta_.last_page);
  return lmdb::part_of(file(), number * meta_.free_lists.page_size, size);
}

void CheckedPages::walk(lmdb::PageNumber number, unsigned depth, const PageFilter& enter,
                        const LeafVisitor& visit) {
  if (depth == 0 || !enter(number)) return;
  const lmdb::Page here = page(number);
  if (depth == 1) return visit(here);
  for (std::size_t i = 0; i < here.count(); ++i) walk(here.child(i), depth - 1, enter, visit);
}

bool PageCursor::find(std::string_view key) {
  bool is_found = false;
  for (unsigned height = depth_; height-- > 0;) {
    Place& place = enter(height);
    std::size_t low = height > 0 ? 1 : 0;
    is_found = false;
    for (std::size_t high = place.page.count(); low < high && !is_found;) {
      const std::size_t middle = (low + high) / 2;
      const int order = compare_keys(place.page.key(middle), key);
      is_found = order == 0;
      if (order > 0) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    // `low` keys are not after `key`.
    place.at = height > 0 || is_found ? low - 1 : low;
  }
  return is_found;
}

bool PageCursor::seek(std::string_view key) {
  if (depth_ == 0) return false;
  return find(key) || path_[0].at < leaf().count() || step(0, Direction::kForward);
}

bool PageCursor::last() {
  for (unsigned height = depth_; height-- > 0;) {
    Place& place = enter(height);
    place.at = place.page.count() - 1;
  }
  return depth_ > 0;
}

bool PageCursor::next() { return ++path_[0].at < leaf().count() || step(0, Direction::kForward); }

bool PageCursor::previous() {
  if (path_[0].at == 0) {
    if (!step(0, Direction::kBack)) return false;
    path_[0].at = leaf().count();
  }
  --path_[0].at;
  return true;
}

bool PageCursor::step(unsigned height, Direction direction) {
  const bool is_forward = direction == Direction::kForward;
  const auto is_at_edge = [&](const Place& place) {
    return is_forward ? place.at + 1 >= place.page.count() : place.at == 0;
  };
  unsigned fork = height + 1;
  while (fork < depth_ && is_at_edge(path_[fork])) ++fork;
  if (fork >= depth_) return false;

  is_forward ? ++path_[fork].at : --path_[fork].at;
  while (fork-- > height) {
    Place& place = enter(fork);
    place.at = is_forward ? 0 : place.page.count() - 1;
  }
  rewind(height);
  return true;
}

void PageCursor::rewind(unsigned height) {
  path_[height].at = 0;
  while (height-- > 0) enter(height).at = 0;
}

std::optional<std::string_view> PageCursor::end_of_leaf() const {
  for (unsigned height = 1; height < depth_; ++height) {
    const auto& [page, at] = path_[height];
    if (at + 1 < page.count()) return page.key(at + 1);
  }
  return std::nullopt;
}

PageCursor::Place& PageCursor::enter(unsigned height) {
  const unsigned above = height + 1;
  path_[height].page = pages_.page(above == depth_ ? pages_.meta().entries.root
                                                   : path_[above].page.child(path_[above].at));
  return path_[height];
}

}  // namespace tensorcas
