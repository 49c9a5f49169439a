#include "store/maintenance/gc_plan.h"

#include <algorithm>
#include <climits>
#include <ranges>

#include "store/format/node_format.h"
#include "store/maintenance/verify.h"
#include "support/text.h"

namespace tensorcas {

void GcPlan::extend() {
  objects_.resize(table_.size());
  is_named_.resize(table_.size());
  is_kept_.resize(table_.size());
  std::vector<Id> pending;
  // A save may have healed these since, and then needs their children too.
  for (const auto& [address, name] : std::exchange(written_off_, {})) reach(address, name, pending);
  for (const auto& [name, named] : log_.names()) {
    if (is_named(named.record.address)) continue;
    names_.push_back(name.second);
    reach(named.record.address, static_cast<Id>(names_.size() - 1), pending);
  }
  std::vector<Id> reached;
  while (!pending.empty()) pending = follow(pending, reached);
  for (const auto& [address, name] : written_off_) {
    if (const auto id = table_.id_of(address)) is_named_[*id] = false;
    pin_remains(address);
  }
  keep_with_bases(reached);
  for (const auto& [name, named] : log_.names())
    keep_manifest(log_.manifest_of(named.record.address));
}

bool GcPlan::is_stale() const {
  return std::ranges::any_of(kept_bytes_,
                             [](const auto& each) { return each.first->is_dropped(); });
}

const StoredCopy* GcPlan::copy_of(const Address& address) const {
  const Id id = table_.id_of(address).value_or(kNone);
  return id < objects_.size() && objects_[id].copy != kNone ? &table_[objects_[id].copy] : nullptr;
}

bool GcPlan::is_named(const Address& address) const {
  const Id id = table_.id_of(address).value_or(kNone);
  return id < is_named_.size() && is_named_[id];
}

std::vector<const StoredCopy*> GcPlan::kept_in(const LoggedPack& pack) const {
  std::vector<const StoredCopy*> copies;
  for (Id i = pack.first_copy; i < pack.first_copy + pack.copy_count && i < is_kept_.size(); ++i) {
    if (is_kept_[i]) copies.push_back(&table_[i]);
  }
  return copies;
}

std::uint64_t GcPlan::kept_bytes_in(const LoggedPack& pack) const {
  const auto found = kept_bytes_.find(&pack);
  return found != kept_bytes_.end() ? found->second : 0;
}

PackReader::Fetched GcPlan::read(const StoredCopy& copy, PackReader& reader) const {
  Location location{copy.copy()};
  for (const StoredCopy* link = &copy; link->depth > 0;) {
    link = copy_of(*link->base());
    location.bases.push_back(link->copy());
  }
  const auto fetched = unless_damaged([&] { return reader.fetch_both(copy.address, location); });
  if (!fetched) refuse(copy.address, objects_[table_.id_of(copy.address).value_or(0)].needed_by);
  return *fetched;
}

void GcPlan::reach(const Address& address, Id name, std::vector<Id>& pending) {
  const std::optional<Id> id = table_.id_of(address);
  if (!id) {
    if (!log_.is_written_off(address)) refuse(address, name);
    written_off_.emplace(address, name);
  } else if (!is_named_[*id]) {
    is_named_[*id] = true;
    objects_[*id].needed_by = name;
    pending.push_back(*id);
  }
}

std::vector<GcPlan::Id> GcPlan::follow(std::span<const Id> ids, std::vector<Id>& reached) {
  struct Choice {
    const StoredCopy* copy = nullptr;
    std::vector<Address> children{};
  };
  std::vector<Id> next;
  // Each batch has nodes of a few megabytes at most, however many children they list.
  const auto size_of = [&](std::size_t i) {
    return table_[ids[i]].form == Form::kNode ? table_[ids[i]].size : 0;
  };
  for (const IndexRange range : batches_of(ids.size(), 16 * kChunkSize, 1 << 14, size_of)) {
    const std::span<const Id> batch = slice(ids, range);
    std::vector<Choice> choices(batch.size());
    pool_.for_each(batch.size(), [&](std::size_t i, ThreadPool::Worker& worker) {
      const Address& address = table_[batch[i]].address;
      const StoredCopy* copy = choices[i].copy =
          find_sound_copy(log_, address, Trust::kOnlyCopies, worker.reader);
      if (copy == nullptr ? log_.is_written_off(address) : copy->form != Form::kNode) return 0;
      const auto fetch = [&] { return worker.reader.fetch(address, {copy->copy()}); };
      const auto bytes = copy != nullptr ? unless_damaged(fetch) : std::nullopt;
      if (!bytes) refuse(address, objects_[batch[i]].needed_by);
      choices[i].children = parse_node(*bytes).children;
      return 0;
    });
    for (std::size_t i = 0; i < batch.size(); ++i) {
      KeptObject& object = objects_[batch[i]];
      if (choices[i].copy == nullptr) {
        written_off_.emplace(table_[batch[i]].address, object.needed_by);
      } else if (object.copy == kNone) {
        object.copy = choices[i].copy->number;
        reached.push_back(batch[i]);
      }
      for (const Address& child : choices[i].children) reach(child, object.needed_by, next);
    }
  }
  return next;
}

GcPlan::Id GcPlan::base_of(Id id) const {
  const Address* address = table_[objects_[id].copy].base();
  const std::optional<Id> base = address != nullptr ? table_.id_of(*address) : std::nullopt;
  if (address != nullptr && !base) refuse(*address, objects_[id].needed_by);
  return base.value_or(kNone);
}

/// The deepest deltas choose their bases first. A choice gives way only to a copy of lower depth,
/// which serves every delta that the earlier one did. So an object that is both named and a base
/// needs one copy alone.
void GcPlan::keep_with_bases(std::span<const Id> reached) {
  const auto depth_of = [&](Id id) {
    return objects_[id].copy != kNone ? table_[objects_[id].copy].depth : INT_MAX;
  };
  std::array<std::vector<Id>, kMostDepth + 1> by_depth;
  for (const Id id : reached) by_depth.at(depth_of(id)).push_back(id);
  std::vector<std::pair<Id, Id>> earlier_choices;
  for (int depth = kMostDepth; depth > 0; --depth) {
    std::vector<Id> bases;
    for (const Id id : std::exchange(by_depth.at(depth), {})) {
      const Id base = depth_of(id) == depth ? base_of(id) : kNone;
      if (base == kNone || depth_of(base) < depth) continue;
      bases.push_back(base);
      if (!is_named_[base]) objects_[base].needed_by = objects_[id].needed_by;
    }
    std::ranges::sort(bases);
    bases.erase(std::unique(bases.begin(), bases.end()), bases.end());
    for (const Id base : bases) earlier_choices.emplace_back(base, objects_[base].copy);
    pool_.for_each(bases.size(), [&](std::size_t i, ThreadPool::Worker& worker) {
      const Address& address = table_[bases[i]].address;
      const StoredCopy* copy =
          find_sound_copy(log_, address, Trust::kOnlyCopies, worker.reader, depth);
      if (copy == nullptr) refuse(address, objects_[bases[i]].needed_by);
      objects_[bases[i]].copy = copy->number;
      return 0;
    });
    for (const Id base : bases) by_depth.at(depth_of(base)).push_back(base);
  }
  for (Id id : reached) {
    for (; id != kNone && !is_kept_[objects_[id].copy]; id = base_of(id))
      keep(table_[objects_[id].copy]);
  }
  // What was chosen only for a copy that then gave way is garbage, and no later call may count on
  // it.
  for (const auto& [id, earlier] : std::views::reverse(earlier_choices)) {
    if (!is_kept_[objects_[id].copy]) objects_[id].copy = earlier;
  }
}

/// A manifest is only a hint, so what is lost of it is no error.
void GcPlan::keep_manifest(const ManifestPages& root) {
  if (root.empty() || !manifests_.insert(root.front().address).second) return;
  pool_.for_each(1, [&](std::size_t /*task*/, ThreadPool::Worker& worker) {
    const auto keep_page = [&](const ManifestPage& page) {
      const StoredCopy* copy =
          find_sound_copy(log_, page.address, Trust::kOnlyCopies, worker.reader, 1);
      if (copy != nullptr) keep(*copy);
      return copy;
    };
    unless_damaged([&] {
      ManifestSection::from_pages(root, [&](const ManifestPage& page) {
        const StoredCopy* copy = keep_page(page);
        if (copy == nullptr) throw CorruptError("a page of a manifest is gone");
        return worker.reader.fetch(page.address, {copy->copy()});
      }).for_each_page(keep_page);
      return true;
    });
    return 0;
  });
}

void GcPlan::keep(const StoredCopy& copy) {
  if (!is_kept_[copy.number]) kept_bytes_[&copy.pack] += size_in_pack(copy.slot());
  is_kept_[copy.number] = true;
}

void GcPlan::pin_remains(const Address& address) {
  const std::vector<const StoredCopy*> copies = log_.copies(address);
  if (copies.empty() || copies.front()->form == Form::kNode) {
    // There is no telling what it needs.
    pinned_until_ = std::max(pinned_until_, log_.written_off_at(address));
  }
  for (const StoredCopy* copy : copies_with_bases(log_, address)) pinned_.insert(&copy->pack);
}

void GcPlan::refuse(const Address& address, Id name) const {
  throw CorruptError("stopped, because " + quote(names_[name]) + " needs the object " +
                     address.hex().substr(0, 16) +
                     ", which is missing or damaged; save that content again, remove the name, or "
                     "run tensorcas repair on the store");
}

}  // namespace tensorcas
