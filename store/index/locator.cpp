#include "store/index/locator.h"

#include <algorithm>

#include "store/index/keys.h"
#include "support/large_vector.h"

namespace tensorcas {
namespace {

using TakeLocation = std::function<void(std::size_t, const Location*)>;

void locate_in_turn(Locator& locator, std::span<const Address> addresses,
                    const TakeLocation& take) {
  for (std::size_t next = 0; next < addresses.size();) {
    const std::size_t count = std::min(addresses.size() - next, kLookupBatch);
    for (const std::vector<Location>& found : locator.locate(addresses.subspan(next, count))) {
      take(next++, found.empty() ? nullptr : &found.front());
    }
  }
}

}  // namespace

void Locator::locate_each(std::span<const Address> addresses, const TakeLocation& take) {
  // So many lookups are quicker in the order of the index, where each finds its pages in the cache.
  constexpr std::size_t kWorthSorting = 16 * kLookupBatch;
  if (addresses.size() < kWorthSorting) return locate_in_turn(*this, addresses, take);

  std::vector<std::pair<std::uint64_t, std::size_t>> order(addresses.size());
  for (std::size_t i = 0; i < order.size(); ++i) order[i] = {order_of(addresses[i]), i};
  std::sort(order.begin(), order.end());
  std::vector<Address> sorted;
  reserve_large(sorted, order.size());
  std::vector<std::size_t> ranks(order.size());
  for (std::size_t rank = 0; rank < order.size(); ++rank) {
    sorted.push_back(addresses[order[rank].second]);
    ranks[order[rank].second] = rank;
  }

  std::vector<std::optional<Location>> found;
  reserve_large(found, sorted.size());
  locate_in_turn(*this, sorted, [&](std::size_t /*rank*/, const Location* location) {
    found.push_back(location != nullptr ? std::optional(*location) : std::nullopt);
  });
  constexpr std::size_t kLookahead = 8;
  constexpr std::size_t kCacheLine = 64;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    const ByteSpan later =
        std::as_bytes(std::span(&found[ranks[std::min(i + kLookahead, ranks.size() - 1)]], 1));
    for (std::size_t at = 0; at < later.size(); at += kCacheLine) __builtin_prefetch(&later[at]);
    const std::optional<Location>& location = found[ranks[i]];
    take(i, location ? &*location : nullptr);
  }
}

}  // namespace tensorcas
