#include "store/index/chains.h"

#include <map>

namespace tensorcas {
namespace {

class ChainSearch {
 public:
  explicit ChainSearch(const CopySource& source) : source_(source) {}

  std::vector<Location> locations_of(const Address& address) {
    std::vector<Location> locations;
    for (const std::size_t way : ways_to(address, kMostDepth + 1)) {
      Location& location = locations.emplace_back(Location{links_[way].copy});
      location.bases.reserve(location.copy.slot.depth);
      for (std::size_t base = links_[way].base; base != kNone; base = links_[base].base) {
        location.bases.push_back(links_[base].copy);
      }
    }
    return locations;
  }

 private:
  static constexpr std::size_t kNone = SIZE_MAX;
  static constexpr std::size_t kMostWaysToABase = 8;

  struct Link {
    Copy copy;
    std::size_t base;
    std::optional<int> doubt{};
  };
  /// Each is the position of a chain's first link.
  using Ways = std::vector<std::size_t>;

  Ways ways_to(const Address& address, int below_depth) {
    Ways ways;
    const std::vector<Copy> copies = source_.copies_of(address);
    has_forked_ = has_forked_ || copies.size() > 1;
    for (const Copy& copy : copies) {
      if (links_.empty()) links_.reserve(copy.slot.depth + 1);
      if (copy.slot.depth >= below_depth) continue;
      for (const std::size_t base :
           copy.slot.depth == 0 ? Ways{kNone} : ways_to_base_of(copy.slot)) {
        ways.push_back(links_.size());
        links_.push_back({copy, base});
      }
    }
    return ways;
  }

  Ways ways_to_base_of(const Slot& delta) {
    const std::pair key(*delta.base(), delta.depth);
    if (const auto known = known_.find(key); known != known_.end()) return known->second;
    Ways ways = ways_to(*delta.base(), delta.depth);
    if (ways.size() > kMostWaysToABase) {
      std::ranges::stable_sort(ways, {}, [&](std::size_t way) { return doubt_about(way); });
      ways.resize(kMostWaysToABase);
    }
    if (has_forked_) known_.emplace(key, ways);
    return ways;
  }

  int doubt_about(std::size_t way) {
    if (way == kNone) return 0;
    Link& link = links_[way];
    if (!link.doubt) link.doubt = source_.doubt_about(link.copy) + doubt_about(link.base);
    return *link.doubt;
  }

  const CopySource& source_;
  std::vector<Link> links_;
  // Without this, two copies of each link would double the work at each.
  std::map<std::pair<Address, std::uint8_t>, Ways> known_;
  bool has_forked_ = false;
};

}  // namespace

std::vector<Location> find_chains(const Address& address, const CopySource& source) {
  return ChainSearch(source).locations_of(address);
}

}  // namespace tensorcas
