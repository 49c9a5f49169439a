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
    : log_(log), reader_(backend) {
  verdicts_.reserve(log.objects().size());
  read_objects(pool, deep);
  for (const NameRecord& record : names_in_order(log)) {
    if (is_hurt(record.address)) hurt_.push_back(describe_hurt(record));
    pool.report();
  }
  find_damaged_packs();
}

void DamageScan::read_objects(ThreadPool& pool, bool deep) {
  std::vector<const ReplayedLog::Object*> wanted;
  for (const ReplayedLog::Object& object : log_.objects()) {
    if (object.pack.is_dropped()) continue;
    if (!deep && !object.pack.is_suspect && object.slot.form != Form::kNode) continue;
    wanted.push_back(&object);
    read_bytes_ += object.slot.stored_size;
  }
  pool.expect(read_bytes_);
  pool.for_each(wanted.size(), [&](std::size_t i, ThreadPool::Worker& worker) {
    verify_copy(log_, *wanted[i], worker.reader);
    return wanted[i]->slot.stored_size;
  });
}

void DamageScan::find_damaged_packs() {
  std::map<const ReplayedLog::Pack*, std::uint64_t> counts;
  for (const ReplayedLog::Object& object : log_.objects()) {
    if (object.health == ReplayedLog::Health::kDamaged && !object.pack.is_dropped())
      ++counts[&object.pack];
  }
  for (const auto& [pack, count] : counts) {
    damaged_packs_[pack] = fmt::format("{} object{} damaged", count, count == 1 ? " is" : "s are");
  }
  for (const auto& [id, pack] : log_.packs()) {
    if (pack.is_live() && !pack.has_table) damaged_packs_[&pack] = pack.table_problem;
  }
}

bool DamageScan::is_hurt(const Address& root) {
  struct Visit {
    Address address;
    std::vector<Address> children;
    bool is_hurt;
  };
  // Not by recursion, since a client's nodes may nest to any depth.
  std::vector<Visit> path = {{{}, {root}, false}};
  while (path.size() > 1 || !path.back().children.empty()) {
    Visit& visit = path.back();
    if (visit.children.empty()) {
      verdicts_[visit.address] = visit.is_hurt;
      path.pop_back();
    } else if (const auto known = verdicts_.find(visit.children.back()); known != verdicts_.end()) {
      visit.is_hurt = visit.is_hurt || known->second;
      visit.children.pop_back();
    } else {
      const Address child = visit.children.back();
      auto children = children_of(child);
      if (!children) lost_.insert(child);
      verdicts_[child] = !children;
      if (children && !children->empty()) path.push_back({child, std::move(*children), false});
    }
  }
  return path.back().is_hurt;
}

std::optional<std::vector<Address>> DamageScan::children_of(const Address& address) {
  const ReplayedLog::Object* copy = find_sound_copy(log_, address, Trust::kAll, reader_);
  if (copy == nullptr) return std::nullopt;
  if (copy->slot.form != Form::kNode) return std::vector<Address>();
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
      const ReplayedLog::Object* copy = find_sound_base(log, each, Trust::kNone, reader);
      bytes += copy != nullptr ? copy->slot.size : 0;
      if (copy == nullptr || bytes > kMaxStoredNodeBytes) {
        throw CorruptError("the node " + address.hex() + " is damaged");
      }
      nodes.push_back(parse_node(reader.fetch(each, {copy->copy()})));
    }
    return nodes;
  };
  return unfold(std::move(stored_nodes({&address, 1}).front()), stored_nodes);
}

std::vector<NameRecord> names_in_order(const ReplayedLog& log) {
  std::map<std::uint64_t, const NameRecord*> by_age;
  for (const auto& [key, named] : log.names()) by_age[named.sequence] = &named.record;
  std::vector<NameRecord> records;
  records.reserve(by_age.size());
  for (const auto& [sequence, record] : by_age) records.push_back(*record);
  return records;
}

}  // namespace tensorcas
