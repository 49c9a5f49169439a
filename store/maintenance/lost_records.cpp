#include "store/maintenance/lost_records.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "store/format/node_format.h"
#include "store/format/node_kinds.h"
#include "store/index/indexed_log.h"
#include "store/log/compaction.h"
#include "store/log/log_files.h"
#include "store/maintenance/damage_scan.h"
#include "store/maintenance/leftovers.h"
#include "store/maintenance/salvage.h"

namespace tensorcas {
namespace {

/// Oldest first, as of the log's position or later. Nothing if the index needs a lost record
/// too, or has taken the gap for the end of the log.
std::optional<std::vector<NameRecord>> indexed_names(const StoreContext& store,
                                                     const ReplayedLog& log) {
  try {
    IndexedLog indexed = store.open_log();
    if (indexed.position() < log.position()) return std::nullopt;
    return indexed.query([](Index& index) { return index.names().all(); });
  } catch (const CorruptError&) {
    return std::nullopt;
  }
}

/// Straight from the pack, which no record may add yet.
std::vector<Address> snapshots_in(Backend& backend, const PackRef& pack) {
  std::vector<Address> roots;
  PackReader reader(backend);
  const auto table = unless_damaged([&] { return read_pack_table(backend, pack); });
  for (const PackEntry& entry : table ? *table : guess_rows(backend, pack.id)) {
    if (entry.slot.form != Form::kNode) continue;
    const auto node = unless_damaged([&] {
      return parse_node(reader.fetch(entry.address, {{pack.id, entry.slot}}));
    });
    if (node && kind_of(*node) == kSnapshotKind) roots.push_back(entry.address);
  }
  return roots;
}

std::vector<NameRecord> unnamed_snapshots(Backend& backend, std::span<const PackRef> packs,
                                          const ReplayedLog& log) {
  std::set<Address> named;
  for (const auto& [key, each] : log.names()) named.insert(each.record.address);
  std::vector<NameRecord> found;
  const auto name = [&](const Address& root) {
    if (named.insert(root).second)
      found.push_back({{kSnapshots, "lost+found/" + root.hex().substr(0, 16)}, root});
  };
  for (const PackRef& pack : packs) std::ranges::for_each(snapshots_in(backend, pack), name);
  if (log.lost_records().empty()) return found;
  // gc may have moved what a lost record saved.
  for (const auto& [id, pack] : log.packs()) {
    if (pack.is_dropped()) continue;
    for (const Address& root : snapshots_in(backend, pack.ref)) {
      if (!log.was_ever_named(root)) name(root);
    }
  }
  return found;
}

/// A lost record's file may still hold the objects of its save, and gc is going to delete it. As a
/// pack that no record explains, they are rescued.
void set_inline_packs_aside(Backend& backend, const ReplayedLog& log) {
  for (const std::uint64_t number :
       log.lost_records().empty() ? std::vector<std::uint64_t>() : list_records(backend)) {
    const auto is_lost = [&](const auto& lost) {
      return lost.first <= number && number <= lost.last;
    };
    const auto file =
        std::ranges::any_of(log.lost_records(), is_lost) ? backend.open(log_file(number)) : nullptr;
    if (!file) continue;
    Bytes bytes(std::min<std::uint64_t>(file->size(), 2 * kLargestInlinePack));
    read_what_is_left(*file, 0, bytes);
    if (!guess_rows(bytes).empty()) backend.put(pack_file(new_pack_id(random_word())), bytes);
  }
}

/// Sets every name anew, which also gives them their order.
void set_all_names(std::span<const NameRecord> records, const ReplayedLog& log,
                   std::vector<Change>& changes) {
  ReplayedLog::Names obsolete = log.names();
  for (const NameRecord& record : records) {
    obsolete.erase({record.name.space, record.name.text});
    changes.emplace_back(SetName{record});
  }
  for (const auto& [key, named] : obsolete) changes.emplace_back(RemoveName{named.record.name});
}

}  // namespace

void recover_lost_records(const StoreContext& store, ReplayedLog& log, bool dry_run,
                          RepairResult& result) {
  Backend& backend = *store.backend;
  if (!dry_run) set_inline_packs_aside(backend, log);
  const Leftovers leftovers(backend, log);
  const std::vector<ReplayedLog::LostRecords> lost = log.lost_records();
  std::vector<PackRef> packs = leftovers.unexplained;
  // A writer may have died between a lost commit and removing its marker.
  if (!lost.empty()) packs.insert(packs.end(), leftovers.packs.begin(), leftovers.packs.end());
  if (lost.empty() && packs.empty()) return;

  std::optional<std::vector<NameRecord>> indexed;
  std::vector<NameRecord> found;
  // If the index is ahead of the log, the commit loses its race and this runs again.
  const auto prepare = [&] {
    std::vector<Change> changes = for_unlogged<AddPack>(packs, log);
    if (!lost.empty()) {
      changes.emplace_back(RecordsLost{});
      indexed = indexed_names(store, log);
    }
    found = indexed ? std::vector<NameRecord>() : unnamed_snapshots(backend, packs, log);
    std::vector<NameRecord> names = indexed ? *indexed : log.names_in_order();
    names.insert(names.begin(), found.begin(), found.end());
    if (indexed || !found.empty()) set_all_names(names, log, changes);
    return changes;
  };
  if (dry_run) {
    prepare();
  } else {
    log.commit(prepare);
  }
  if (!dry_run && !lost.empty()) {
    // Only now, so that no replay ever passes a loss without finding what was recovered. Where
    // records are written in place, a slow writer may have finished its own by now, so this reads
    // them anew.
    ReplayedLog anew(backend, {.skips_lost_records = true, .reads_tables = false});
    write_summary(backend, anew);
    log.forget_lost_records();
  }

  for (const auto& [first, last] : lost) {
    result.actions.push_back(
        fmt::format("replace the lost {}{}; {}", log_file(first),
                    first == last ? "" : fmt::format(" and the {} after it", last - first),
                    indexed ? "the index knows every name"
                            : "a name that it saved or removed is as it was before"));
  }
  for (const PackRef& pack : packs)
    result.actions.push_back("add " + pack_file(pack.id) + " to the log");
  for (const NameRecord& record : found) {
    result.actions.push_back("name a snapshot " + result.found.emplace_back(record.name.text));
  }
}

}  // namespace tensorcas
