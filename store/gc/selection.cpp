#include "store/gc/selection.h"

#include <algorithm>
#include <unordered_set>

#include "store/format/node_format.h"
#include "store/soundness.h"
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

void Selection::extend() {
  // A save may have healed these since, and then needs their children too.
  std::vector<Need> needs = std::exchange(written_off_, {});
  for (const Need& need : needs) keepers_[need.address].is_named = true;
  for (const auto& [name, named] : ledger_.names()) {
    const Address& address = named.record.address;
    if (std::exchange(keepers_[address].is_named, true)) continue;
    needs.push_back({address, &names_.emplace_back(Name{name.first, name.second})});
  }
  std::vector<Address> reached;
  while (!needs.empty()) needs = follow(std::move(needs), reached);
  for (const Need& need : written_off_) {
    keepers_.erase(need.address);
    pin_remains(need.address);
  }
  keep_with_bases(reached);
}

bool Selection::is_stale() const {
  return std::ranges::any_of(kept_, [](const auto& each) { return each.first->is_dropped(); });
}

bool Selection::is_named(const Address& address) const {
  const auto found = keepers_.find(address);
  return found != keepers_.end() && found->second.is_named;
}

const Selection::Kept& Selection::kept_in(const Ledger::Pack& pack) const {
  static const Kept nothing;
  const auto found = kept_.find(&pack);
  return found != kept_.end() ? found->second : nothing;
}

std::pair<ByteSpan, ByteSpan> Selection::read(const Object& copy, PackReader& reader) const {
  Source source{copy.copy()};
  if (const Address* base = copy.slot.base()) source.base = keepers_.at(*base).copy->copy();
  ByteSpan stored;
  const auto decoded = unless_damaged([&] {
    stored = reader.read(source.copy);
    return reader.decode(copy.address, source, stored);
  });
  if (!decoded) refuse_object(copy.address, *keepers_.at(copy.address).needed_by);
  return {stored, *decoded};
}

/// Finds copies for one level of the graph, and returns the next.
std::vector<Selection::Need> Selection::follow(std::vector<Need> needs,
                                               std::vector<Address>& reached) {
  choose(needs, /*as_bases=*/false);
  std::vector<Need> next;
  for (const Need& need : needs) {
    if (need.copy == nullptr) {
      written_off_.push_back(need);
    } else if (Keeper& keeper = keepers_.at(need.address); keeper.copy == nullptr) {
      keeper = {need.copy, need.needed_by, true};
      reached.push_back(need.address);
    }
    for (const Address& child : need.children) {
      if (!std::exchange(keepers_[child].is_named, true)) next.push_back({child, need.needed_by});
    }
  }
  return next;
}

void Selection::choose(std::span<Need> needs, bool as_bases) {
  crew_.for_each(needs.size(), [&](std::size_t i, Crew::Tools& tools) {
    Need& need = needs[i];
    need.copy = (as_bases ? sound_base : sound_copy)(ledger_, need.address, Trust::kOnlyCopies,
                                                     tools.reader);
    if (need.copy == nullptr && !as_bases && ledger_.is_written_off(need.address)) return 0;
    if (need.copy == nullptr) refuse_object(need.address, *need.needed_by);
    if (need.copy->slot.form == Form::kNode) {
      const auto bytes =
          unless_damaged([&] { return tools.reader.fetch(need.address, {need.copy->copy()}); });
      if (!bytes) refuse_object(need.address, *need.needed_by);
      need.children = parse_node(*bytes).children;
    }
    return 0;
  });
}

void Selection::pin_remains(const Address& address) {
  const std::vector<const Object*> copies = ledger_.copies(address);
  if (copies.empty() || copies.front()->slot.form == Form::kNode) {
    // There is no telling what it needs.
    pinned_until_ = std::max(pinned_until_, ledger_.written_off_at(address));
  }
  for (const Object* copy : copies) {
    pinned_.insert(&copy->pack);
    if (copy->slot.base() == nullptr) continue;
    for (const Object* base : ledger_.copies(*copy->slot.base())) pinned_.insert(&base->pack);
  }
}

void Selection::keep_with_bases(std::span<const Address> reached) {
  std::vector<Need> bases;
  std::unordered_set<Address> is_base;
  for (const Address& address : reached) {
    const Keeper& keeper = keepers_.at(address);
    const Address* base = keeper.copy->slot.base();
    if (base != nullptr && is_base.insert(*base).second) bases.push_back({*base, keeper.needed_by});
  }
  choose(bases, /*as_bases=*/true);
  std::unordered_map<Address, const Need*> whole;
  for (const Need& base : bases) whole[base.address] = &base;

  const auto keep = [&](const Object& copy) {
    Kept& kept = kept_[&copy.pack];
    kept.objects.push_back(&copy);
    kept.bytes += footprint(copy.slot);
  };
  // An object that is both named and a base needs its whole copy alone.
  for (const Address& address : reached) {
    Keeper& keeper = keepers_.at(address);
    if (const auto base = whole.find(address); base != whole.end())
      keeper.copy = base->second->copy;
    keep(*keeper.copy);
  }
  for (const Address& address : reached) {
    const Address* needed = keepers_.at(address).copy->slot.base();
    if (needed == nullptr) continue;
    Keeper& keeper = keepers_[*needed];
    if (keeper.copy != nullptr && keeper.copy->slot.base() == nullptr) continue;
    const Need& base = *whole.at(*needed);
    keeper = {base.copy, base.needed_by, keeper.is_named};
    keep(*base.copy);
  }
}

}  // namespace tensorcas
