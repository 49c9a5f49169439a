#include "store/maintenance/damage_scan.h"

#include <fmt/core.h>

#include <algorithm>

#include "store/format/limits.h"
#include "store/format/node_format.h"
#include "store/format/node_kinds.h"
#include "store/maintenance/verify.h"
#include "tensorcas/store.h"

namespace tensorcas {

DamageScan::DamageScan(Backend& backend, const ReplayedLog& log, ThreadPool& pool, bool deep)
    : log_(log), reader_(backend), verdicts_(log.objects().size()) {
  read_objects(backend, pool, deep);
  for (const NameRecord& record : log.names_in_order()) {
    if (is_hurt(record.address)) hurt_.push_back(describe_hurt(record));
    if (judge(record.address) == Verdict::kGone) gone_.push_back(record);
    pool.report();
  }
  find_damaged_packs();
}

void DamageScan::read_objects(Backend& backend, ThreadPool& pool, bool deep) {
  std::vector<const StoredCopy*> wanted;
  for (const StoredCopy& copy : log_.objects()) {
    if (copy.pack.is_dropped() || (!deep && !copy.pack.is_suspect && copy.form != Form::kNode))
      continue;
    read_bytes_ += copy.slot().stored_size;
    if (copy.health != Health::kUnread && copy.number != copy.pack.first_copy) continue;
    wanted.push_back(&copy);
    pool.expect(copy.slot().stored_size);
  }
  pool.for_each(wanted.size(), [&](std::size_t i, ThreadPool::Worker& worker) {
    const LoggedPack& pack = wanted[i]->pack;
    if ((deep || pack.is_suspect) && wanted[i]->number == pack.first_copy &&
        pack.health == Health::kUnread) {
      // This covers the parity too, and leaves the file in the cache for what follows.
      const auto file = MendedPack::open(backend, pack.ref.id, pack.ref.size);
      Health unread = Health::kUnread;
      pack.health.compare_exchange_strong(unread,
                                          file && file->scan() ? Health::kDamaged : Health::kSound);
    }
    verify_copy(log_, *wanted[i], worker.reader);
    return wanted[i]->slot().stored_size;
  });
}

void DamageScan::find_damaged_packs() {
  std::map<const LoggedPack*, std::uint64_t> counts;
  for (const StoredCopy& object : log_.objects()) {
    if (object.health == Health::kDamaged && !object.pack.is_dropped()) ++counts[&object.pack];
  }
  for (const auto& [pack, count] : counts) {
    damaged_packs_[pack] = fmt::format("{} object{} damaged", count, count == 1 ? " is" : "s are");
  }
  for (const auto& [id, pack] : log_.packs()) {
    if (pack.is_live() && !pack.has_table) damaged_packs_[&pack] = pack.table_problem;
    if (!pack.is_dropped() && pack.health == Health::kDamaged)
      damaged_packs_.emplace(&pack, "it is damaged, but its parity makes up for that");
  }
}

DamageScan::Verdict DamageScan::judge(const Address& root) {
  struct Visit {
    std::uint32_t id;
    std::vector<Address> children;
    Verdict verdict = Verdict::kSound;
  };
  // Not by recursion, since a client's nodes may nest to any depth.
  std::vector<Visit> path = {{0, {root}}};
  while (path.size() > 1 || !path.back().children.empty()) {
    Visit& visit = path.back();
    if (visit.children.empty()) {
      verdicts_[visit.id] = visit.verdict;
      path.pop_back();
      continue;
    }
    const Address child = visit.children.back();
    const std::optional<std::uint32_t> id = log_.objects().id_of(child);
    if (!id || verdicts_[*id] != Verdict::kUnknown) {
      visit.verdict = std::max(visit.verdict, id ? verdicts_[*id] : note_lost(child));
      visit.children.pop_back();
      continue;
    }
    auto children = children_of(child);
    verdicts_[*id] = children ? Verdict::kSound : note_lost(child);
    if (children && !children->empty()) path.push_back({*id, std::move(*children)});
  }
  return path.back().verdict;
}

DamageScan::Verdict DamageScan::note_lost(const Address& address) {
  lost_.insert(address);
  const auto is_whole = [](const StoredCopy* copy) { return copy->depth == 0; };
  return std::ranges::any_of(copies_with_bases(log_, address), is_whole) ? Verdict::kHurt
                                                                         : Verdict::kGone;
}

std::optional<std::vector<Address>> DamageScan::children_of(const Address& address) {
  const StoredCopy* copy = find_sound_copy(log_, address, Trust::kAll, reader_);
  if (copy == nullptr) return std::nullopt;
  if (copy->form != Form::kNode) return std::vector<Address>();
  return unless_damaged(
      [&] { return parse_node(reader_.fetch(address, {copy->copy()})).children; });
}

Hurt DamageScan::describe_hurt(const NameRecord& record) {
  Hurt hurt{record.name};
  if (record.name.space != kSnapshots) return hurt;
  try {
    const StoredSnapshot snapshot = parse_snapshot(read_node(log_, record.address, reader_));
    for (const Entry& entry : snapshot.entries) {
      if (is_hurt(entry.tensor)) hurt.tensors.push_back(entry.key);
    }
    hurt.structure = is_hurt(snapshot.structure);
    hurt.files =
        std::ranges::any_of(snapshot.attachments, [&](auto& each) { return is_hurt(each); });
  } catch (const CorruptError&) {
    hurt.is_lost = true;
  }
  return hurt;
}

Node read_node(const ReplayedLog& log, const Address& address, PackReader& reader) {
  std::uint64_t bytes = 0;
  const auto stored_nodes = [&](std::span<const Address> addresses) {
    std::vector<Node> nodes;
    for (const Address& each : addresses) {
      const StoredCopy* copy = find_sound_copy(log, each, Trust::kNone, reader, 1);
      bytes += copy != nullptr ? copy->size : 0;
      if (copy == nullptr || bytes > kMaxStoredNodeBytes) {
        throw CorruptError("the node " + address.hex() + " is damaged");
      }
      nodes.push_back(parse_node(reader.fetch(each, {copy->copy()})));
    }
    return nodes;
  };
  return unfold(std::move(stored_nodes({&address, 1}).front()), stored_nodes);
}

}  // namespace tensorcas
