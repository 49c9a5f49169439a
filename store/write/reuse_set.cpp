#include "store/write/reuse_set.h"

#include <algorithm>
#include <mutex>

#include "store/backend/latency.h"

namespace tensorcas {

std::vector<std::optional<Location>> ReuseSet::reuse(std::span<const Address> addresses) {
  const auto locations = locator_.locate(addresses);
  std::vector<std::optional<Location>> found(addresses.size());
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    if (const Location* location = best(addresses[i], locations[i], Standing::kJustRetired)) {
      reuse(*location);
      objects_.push_back(addresses[i]);
      found[i] = *location;
    }
  }
  return found;
}

std::vector<ManifestRow> ReuseSet::rows() {
  std::vector<ManifestRow> rows;
  for (std::size_t first = 0; first < objects_.size(); first += kLookupBatch) {
    const auto batch =
        std::span(objects_).subspan(first, std::min(kLookupBatch, objects_.size() - first));
    auto address = batch.begin();
    for (const std::vector<Location>& locations : locator_.locate(batch)) {
      const Location* location = best(*address, locations, Standing::kRetired);
      if (location != nullptr && !given_up_.contains(*address))
        rows.push_back({*address, *location});
      ++address;
    }
  }
  return rows;
}

std::optional<Location> ReuseSet::find_base(const Slot& delta) {
  std::vector<Location> locations = locator_.locate({delta.base(), 1}).front();
  std::erase_if(locations,
                [&](const Location& each) { return each.copy.slot.depth >= delta.depth; });
  const Location* location = best(*delta.base(), locations, Standing::kRetired);
  return location != nullptr ? std::optional(*location) : std::nullopt;
}

std::optional<Location> ReuseSet::find(const Address& address) {
  const auto locations = locator_.locate({&address, 1});
  const Location* location = best(address, locations.front(), Standing::kJustRetired);
  return location != nullptr ? std::optional(*location) : std::nullopt;
}

void ReuseSet::reuse_base(const Address& address, const Location& location) {
  reuse(location);
  bases_.push_back(address);
  base_depths_.push_back(location.copy.slot.depth);
}

std::vector<PackId> ReuseSet::broken_packs() {
  if (!backend_.is_remote()) return {};
  const std::vector<ReusedPack> trusted = packs();
  std::vector<PackId> broken;
  std::mutex mutex;
  parallel_requests(backend_, trusted.size(), [&](std::size_t i) {
    if (intact_.contains(trusted[i].id) || is_intact(backend_, packs_.at(trusted[i].id).ref))
      return;
    const std::lock_guard lock(mutex);
    broken.push_back(trusted[i].id);
  });
  return broken;
}

std::vector<ReusedPack> ReuseSet::packs() const {
  std::vector<ReusedPack> trusted;
  for (const auto& [id, each] : packs_) {
    if (each.reused) trusted.push_back({id, each.is_suspect ? 1U : 0U});
  }
  return trusted;
}

void ReuseSet::adopt(std::span<const ReusedPack> packs) {
  adopted_.insert(packs.begin(), packs.end());
}

std::optional<std::vector<PackRef>> ReuseSet::confirm() {
  bool all_live = true;
  for (const auto& [id, before] : std::exchange(packs_, {})) {
    if (!before.reused) continue;
    pack(id).reused = true;
    all_live = all_live && pack(id).standing == Standing::kLive &&
               pack(id).is_suspect == before.is_suspect;
  }
  if (!all_live) {
    packs_.clear();
    std::erase_if(objects_, [&](const Address& each) { return given_up_.contains(each); });
    const auto finds_all = [&] {
      return reuse_again(objects_, {}) && reuse_again(bases_, base_depths_);
    };
    if (!finds_all() && !(locator_.widen() && finds_all())) return std::nullopt;
  }
  for (const auto& [id, was_suspect] : adopted_) {
    Pack& each = pack(id);
    if (each.standing == Standing::kGone || (each.is_suspect && was_suspect == 0))
      return std::nullopt;
    each.reused = true;
  }
  std::vector<PackRef> to_revive;
  for (const auto& [id, each] : packs_) {
    if (each.reused && each.standing != Standing::kLive) to_revive.push_back(each.ref);
  }
  return to_revive;
}

ReuseSet::Pack& ReuseSet::pack(const PackId& id) {
  if (const auto known = packs_.find(id); known != packs_.end()) return known->second;
  const auto status = log_.query([&](Index& index) { return index.find_pack(id); });
  if (!status || status->is_dropped()) return packs_[id];
  // One remote look after another would take too long, and so would a look at every other writer's.
  const bool is_looked_at_elsewhere = backend_.is_remote() || adopted_.contains({id});
  if ((status->is_suspect || !is_looked_at_elsewhere) && !is_intact(backend_, status->ref)) {
    return packs_[id];
  }
  const Standing retired = status->since > began_at_ ? Standing::kJustRetired : Standing::kRetired;
  return packs_[id] = {status->is_live() ? Standing::kLive : retired, status->ref,
                       status->is_suspect};
}

ReuseSet::Standing ReuseSet::standing(const Location& location) {
  Standing worst = pack(location.copy.pack).standing;
  for (const Copy& base : location.bases) worst = std::max(worst, pack(base.pack).standing);
  return worst;
}

bool ReuseSet::may_be_sound(const Address& address, const Location& location) {
  if (!location.any_of([&](const Copy& copy) { return pack(copy.pack).is_suspect; })) return true;
  if (!reader_) reader_ = std::make_unique<PackReader>(backend_);
  // What needs its parity is written again, since the tensors are at hand.
  const bool is_sound = reader_->is_sound(address, location);
  return reader_->take_mended().empty() && is_sound;
}

const Location* ReuseSet::best(const Address& address, const std::vector<Location>& locations,
                               Standing worst) {
  const Location* found = nullptr;
  for (const Location& location : locations) {
    const bool is_better =
        found != nullptr ? standing(location) < standing(*found) : standing(location) <= worst;
    if (is_better && may_be_sound(address, location)) found = &location;
  }
  return found;
}

void ReuseSet::reuse(const Location& location) {
  pack(location.copy.pack).reused = true;
  for (const Copy& base : location.bases) pack(base.pack).reused = true;
}

bool ReuseSet::reuse_again(std::span<const Address> addresses,
                           std::span<const std::uint8_t> depths) {
  auto depth = depths.begin();
  while (!addresses.empty()) {
    const auto batch = addresses.first(std::min(addresses.size(), kLookupBatch));
    addresses = addresses.subspan(batch.size());
    auto address = batch.begin();
    for (std::vector<Location>& locations : locator_.locate(batch)) {
      const std::uint8_t deepest = depths.empty() ? kMostDepth : *depth++;
      std::erase_if(locations,
                    [&](const Location& each) { return each.copy.slot.depth > deepest; });
      const Location* location = best(*address++, locations, Standing::kRetired);
      if (location == nullptr) return false;
      reuse(*location);
    }
  }
  return true;
}

}  // namespace tensorcas
