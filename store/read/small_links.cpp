#include "store/read/small_links.h"

#include <algorithm>

namespace tensorcas {

void SmallLinks::read(std::span<const Location* const> chains, const Read& read_range) {
  struct Link {
    const Copy* copy;
    std::size_t position;
  };
  std::vector<Link> links;
  std::size_t count = 0;
  chains_.clear();
  for (const Location* chain : chains) {
    chains_.push_back({count, count + chain->bases.size()});
    for (const Copy& base : chain->bases) {
      if (base.slot.stored_size <= 2 * kCheaperThanASystemCall) links.push_back({&base, count});
      ++count;
    }
  }
  bytes_.assign(count, nullptr);
  std::ranges::sort(
      links, lies_before, [](const Link& link) -> auto& { return *link.copy; });

  std::vector<const Copy*> copies(links.size());
  std::ranges::transform(links, copies.begin(), &Link::copy);
  MutableByteSpan room(memory_.data(), kCapacity);
  for (const ReadRange& range : ranges_of(copies, kCapacity, kCheaperThanASystemCall)) {
    if (range.size > room.size() || !read_range(range, room.first(range.size))) continue;
    for (const auto& [copy, position] : slice(std::span(links), range.jobs))
      bytes_[position] = room.data() + (copy->slot.offset - range.offset);
    room = room.subspan(range.size);
  }
}

}  // namespace tensorcas
