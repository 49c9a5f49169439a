#include "store/maintenance/gc_plan.h"

#include <algorithm>
#include <unordered_set>

#include "store/format/node_format.h"
#include "store/maintenance/verify.h"
#include "support/text.h"

namespace tensorcas {
namespace {

[[noreturn]] void refuse_object(const Address& address, const Name& needed_by) {
  throw CorruptError("stopped, because " + quote(needed_by.text) + " needs the object " +
                     address.hex().substr(0, 16) +
                     ", which is missing or damaged; save that content again, remove the name, or "
                     "run tensorcas repair on the store");
}

}  // namespace

void GcPlan::extend() {
  // A save may have healed these since, and then needs their children too.
  std::vector<Need> needs = std::exchange(written_off_, {});
  for (const Need& need : needs) objects_[need.address].is_named = true;
  for (const auto& [name, named] : log_.names()) {
    const Address& address = named.record.address;
    if (std::exchange(objects_[address].is_named, true)) continue;
    needs.push_back({address, &names_.emplace_back(Name{name.first, name.second})});
  }
  std::vector<Address> reached;
  while (!needs.empty()) needs = follow(std::move(needs), reached);
  for (const Need& need : written_off_) {
    objects_.erase(need.address);
    pin_remains(need.address);
  }
  keep_with_bases(reached);
}

bool GcPlan::is_stale() const {
  return std::ranges::any_of(kept_, [](const auto& each) { return each.first->is_dropped(); });
}

bool GcPlan::is_named(const Address& address) const {
  const auto found = objects_.find(address);
  return found != objects_.end() && found->second.is_named;
}

const GcPlan::Kept& GcPlan::kept_in(const ReplayedLog::Pack& pack) const {
  static const Kept nothing;
  const auto found = kept_.find(&pack);
  return found != kept_.end() ? found->second : nothing;
}

std::pair<ByteSpan, ByteSpan> GcPlan::read(const Object& copy, PackReader& reader) const {
  Location location{copy.copy()};
  if (const Address* base = copy.slot.base()) location.base = objects_.at(*base).copy->copy();
  ByteSpan stored;
  const auto decoded = unless_damaged([&] {
    stored = reader.read(location.copy);
    return reader.decode(copy.address, location, stored);
  });
  if (!decoded) refuse_object(copy.address, *objects_.at(copy.address).needed_by);
  return {stored, *decoded};
}

/// Finds copies for one level of the graph, and returns the next.
std::vector<GcPlan::Need> GcPlan::follow(std::vector<Need> needs, std::vector<Address>& reached) {
  choose(needs, /*as_bases=*/false);
  std::vector<Need> next;
  for (const Need& need : needs) {
    if (need.copy == nullptr) {
      written_off_.push_back(need);
    } else if (KeptObject& object = objects_.at(need.address); object.copy == nullptr) {
      object = {need.copy, need.needed_by, true};
      reached.push_back(need.address);
    }
    for (const Address& child : need.children) {
      if (!std::exchange(objects_[child].is_named, true)) next.push_back({child, need.needed_by});
    }
  }
  return next;
}

void GcPlan::choose(std::span<Need> needs, bool as_bases) {
  pool_.for_each(needs.size(), [&](std::size_t i, ThreadPool::Worker& worker) {
    Need& need = needs[i];
    need.copy = (as_bases ? find_sound_base : find_sound_copy)(log_, need.address,
                                                               Trust::kOnlyCopies, worker.reader);
    if (need.copy == nullptr && !as_bases && log_.is_written_off(need.address)) return 0;
    if (need.copy == nullptr) refuse_object(need.address, *need.needed_by);
    if (need.copy->slot.form == Form::kNode) {
      const auto bytes =
          unless_damaged([&] { return worker.reader.fetch(need.address, {need.copy->copy()}); });
      if (!bytes) refuse_object(need.address, *need.needed_by);
      need.children = parse_node(*bytes).children;
    }
    return 0;
  });
}

void GcPlan::pin_remains(const Address& address) {
  const std::vector<const Object*> copies = log_.copies(address);
  if (copies.empty() || copies.front()->slot.form == Form::kNode) {
    // There is no telling what it needs.
    pinned_until_ = std::max(pinned_until_, log_.written_off_at(address));
  }
  for (const Object* copy : copies) {
    pinned_.insert(&copy->pack);
    if (copy->slot.base() == nullptr) continue;
    for (const Object* base : log_.copies(*copy->slot.base())) pinned_.insert(&base->pack);
  }
}

void GcPlan::keep_with_bases(std::span<const Address> reached) {
  std::vector<Need> bases;
  std::unordered_set<Address> is_base;
  for (const Address& address : reached) {
    const KeptObject& object = objects_.at(address);
    const Address* base = object.copy->slot.base();
    if (base != nullptr && is_base.insert(*base).second) bases.push_back({*base, object.needed_by});
  }
  choose(bases, /*as_bases=*/true);
  std::unordered_map<Address, const Need*> whole;
  for (const Need& base : bases) whole[base.address] = &base;

  const auto keep = [&](const Object& copy) {
    Kept& kept = kept_[&copy.pack];
    kept.objects.push_back(&copy);
    kept.bytes += size_in_pack(copy.slot);
  };
  // An object that is both named and a base needs its whole copy alone.
  for (const Address& address : reached) {
    KeptObject& object = objects_.at(address);
    if (const auto base = whole.find(address); base != whole.end())
      object.copy = base->second->copy;
    keep(*object.copy);
  }
  for (const Address& address : reached) {
    const Address* needed = objects_.at(address).copy->slot.base();
    if (needed == nullptr) continue;
    KeptObject& object = objects_[*needed];
    if (object.copy != nullptr && object.copy->slot.base() == nullptr) continue;
    const Need& base = *whole.at(*needed);
    object = {base.copy, base.needed_by, object.is_named};
    keep(*base.copy);
  }
}

}  // namespace tensorcas
