#include "store/save/reliance.h"

#include "store/backends/distance.h"

#include <algorithm>

namespace tensorcas {

std::vector<std::uint8_t> Reliance::count_on(std::span<const Address> addresses) {
  const auto sources = sources_of(addresses);
  std::vector<std::uint8_t> missing(addresses.size(), 1);
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    if (const Source* source = best(addresses[i], sources[i], Standing::kJustRetired)) {
      count_on(*source);
      objects_.push_back(addresses[i]);
      missing[i] = 0;
    }
  }
  return missing;
}

std::optional<Source> Reliance::find(const Address& address) {
  const auto sources = sources_of({&address, 1});
  const Source* source = best(address, sources.front(), Standing::kJustRetired);
  return source != nullptr ? std::optional(*source) : std::nullopt;
}

void Reliance::count_on_base(const Address& address, const Copy& copy) {
  count_on(Source{copy});
  bases_.push_back(address);
}

std::vector<PackId> Reliance::broken_packs() {
  if (!backend_.is_remote()) return {};
  const std::vector<TrustedPack> trusted = packs();
  std::vector<PackId> broken;
  std::mutex mutex;
  in_lanes(backend_, trusted.size(), [&](std::size_t i) {
    if (is_intact(backend_, packs_.at(trusted[i].id).ref)) return;
    const std::lock_guard lock(mutex);
    broken.push_back(trusted[i].id);
  });
  return broken;
}

std::vector<TrustedPack> Reliance::packs() const {
  std::vector<TrustedPack> trusted;
  for (const auto& [id, each] : packs_) {
    if (each.counted_on) trusted.push_back({id, static_cast<std::uint8_t>(each.is_suspect)});
  }
  return trusted;
}

void Reliance::take_over(std::span<const TrustedPack> packs) {
  taken_over_.insert(packs.begin(), packs.end());
}

std::optional<std::vector<PackRef>> Reliance::confirm() {
  bool all_live = true;
  for (const auto& [id, before] : std::exchange(packs_, {})) {
    if (!before.counted_on) continue;
    pack(id).counted_on = true;
    all_live = all_live && pack(id).standing == Standing::kLive &&
               pack(id).is_suspect == before.is_suspect;
  }
  if (!all_live) {
    packs_.clear();
    if (!count_again(objects_, false) || !count_again(bases_, true)) return std::nullopt;
  }
  for (const auto& [id, was_suspect] : taken_over_) {
    Pack& each = pack(id);
    if (each.standing == Standing::kGone || (each.is_suspect && was_suspect == 0))
      return std::nullopt;
    each.counted_on = true;
  }
  std::vector<PackRef> to_revive;
  for (const auto& [id, each] : packs_) {
    if (each.counted_on && each.standing != Standing::kLive) to_revive.push_back(each.ref);
  }
  return to_revive;
}

Reliance::Pack& Reliance::pack(const PackId& id) {
  if (const auto known = packs_.find(id); known != packs_.end()) return known->second;
  const auto [status, is_suspect] =
      catalog_.query([&](Index& index) { return std::pair(index.pack(id), index.is_suspect(id)); });
  if (!status || status->state == PackStatus::State::kDropped) return packs_[id];
  // One remote look after another would take too long, and so would a look at every other writer's.
  const bool is_looked_at_elsewhere = backend_.is_remote() || taken_over_.contains({id});
  if ((is_suspect || !is_looked_at_elsewhere) && !is_intact(backend_, status->pack)) {
    return packs_[id];
  }
  const Standing retired = status->since > began_at_ ? Standing::kJustRetired : Standing::kRetired;
  const bool is_live = status->state == PackStatus::State::kLive;
  return packs_[id] = {is_live ? Standing::kLive : retired, status->pack, is_suspect};
}

Reliance::Standing Reliance::standing(const Source& source) {
  const Standing own = pack(source.copy.pack).standing;
  return source.base ? std::max(own, pack(source.base->pack).standing) : own;
}

bool Reliance::may_be_sound(const Address& address, const Source& source) {
  if (!pack(source.copy.pack).is_suspect && !(source.base && pack(source.base->pack).is_suspect)) {
    return true;
  }
  if (!reader_) reader_ = std::make_unique<PackReader>(backend_);
  return reader_->is_sound(address, source);
}

const Source* Reliance::best(const Address& address, const std::vector<Source>& sources,
                             Standing worst) {
  const Source* found = nullptr;
  for (const Source& source : sources) {
    const bool is_better =
        found != nullptr ? standing(source) < standing(*found) : standing(source) <= worst;
    if (is_better && may_be_sound(address, source)) found = &source;
  }
  return found;
}

void Reliance::count_on(const Source& source) {
  pack(source.copy.pack).counted_on = true;
  if (source.base) pack(source.base->pack).counted_on = true;
}

std::vector<std::vector<Source>> Reliance::sources_of(std::span<const Address> addresses) {
  return catalog_.query([&](Index& index) { return index.sources(addresses); });
}

bool Reliance::count_again(std::span<const Address> addresses, bool as_bases) {
  while (!addresses.empty()) {
    const auto batch = addresses.first(std::min(addresses.size(), kLookupBatch));
    addresses = addresses.subspan(batch.size());
    auto address = batch.begin();
    for (std::vector<Source>& sources : sources_of(batch)) {
      if (as_bases)
        std::erase_if(sources, [](const Source& each) { return each.base.has_value(); });
      const Source* source = best(*address++, sources, Standing::kRetired);
      if (source == nullptr) return false;
      count_on(*source);
    }
  }
  return true;
}

}  // namespace tensorcas
