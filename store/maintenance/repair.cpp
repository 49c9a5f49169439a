// Each step of a repair only adds: files that were lost, copies, and records. gc does the deleting.
#include <fmt/core.h>

#include "store/index/indexed_log.h"
#include "store/log/config.h"
#include "store/maintenance/checker.h"
#include "store/maintenance/lost_records.h"
#include "store/maintenance/maintenance.h"
#include "store/maintenance/salvage.h"

namespace tensorcas {
namespace {

class Repair {
 public:
  Repair(const StoreContext& store, const RepairOptions& options)
      : store_(store),
        backend_(*store.backend),
        dry_run_(options.dry_run),
        checker_(store, options.hooks, !options.dry_run),
        log_(checker_.log()) {}

  RepairResult run() && {
    mend_small_files();
    Remembered remembered = remembered_tables();  // A loss of records voids the index.
    recover_lost_records(store_, log_, dry_run_, result_);
    // Oldest first, so that bases come before their deltas.
    for (const auto& [added, pack] : packs_without_table()) {
      const PackId id = pack->ref.id;
      const std::size_t count = salvage(store_, log_, id, std::move(remembered[id]), dry_run_);
      if (count > 0) note(fmt::format("copy {} sound objects out of {}", count, pack_file(id)));
    }

    const DamageScan& scan = checker_.scan(/*deep=*/true);
    if (scan.hurt().empty()) retire_packs_without_table(scan.position());
    log_damage(scan);
    write_off(scan.lost());

    checker_.scan(/*deep=*/true);
    result_.check = checker_.result();
    if (!dry_run_) rebuild_index();
    return std::move(result_);
  }

 private:
  using Remembered = std::map<PackId, std::vector<PackEntry>>;

  void note(std::string action) { result_.actions.push_back(std::move(action)); }

  void mend_small_files() {
    if (config_needs_repair(backend_)) {
      if (!dry_run_) rewrite_config(backend_);
      note("write config anew");
    }
    for (const BadLogFile& file : checker_.bad_log_files()) {
      if (!dry_run_) backend_.put(file.name, file.sound);
      note("restore " + file.name + " from its twin");
    }
  }

  std::multimap<std::uint64_t, const ReplayedLog::Pack*> packs_without_table() const {
    std::multimap<std::uint64_t, const ReplayedLog::Pack*> packs;
    for (const auto& [id, pack] : log_.packs()) {
      if (pack.is_live() && !pack.has_table) packs.emplace(pack.added, &pack);
    }
    return packs;
  }

  /// Only hints: salvage() believes none without the bytes to prove it.
  Remembered remembered_tables() const {
    Remembered tables;
    IndexedLog log = store_.open_log();
    for (const auto& [added, pack] : packs_without_table()) {
      const PackId id = pack->ref.id;
      if (!backend_.open(pack_file(id))) continue;
      auto rows = unless_damaged(
          [&] { return log.query([&](Index& index) { return index.entries_in(id); }); });
      if (!rows) break;
      tables[id] = std::move(*rows);
    }
    return tables;
  }

  /// While a name is hurt such a pack stays, since a backup may yet bring it back.
  void retire_packs_without_table(std::uint64_t inspected_at) {
    std::vector<Change> changes;
    for (const auto& [added, pack] : packs_without_table()) {
      if (added > inspected_at) continue;
      changes.emplace_back(RetirePack{pack->ref});
      note("leave " + pack_file(pack->ref.id) + ", which no snapshot needs, to gc");
    }
    if (dry_run_) return;
    log_.commit([&] {
      std::erase_if(changes, [&](const Change& change) {
        return !log_.packs().at(std::get<RetirePack>(change).pack.id).is_live();
      });
      return changes;
    });
  }

  void log_damage(const DamageScan& scan) {
    for (const auto& [pack, problem] : scan.damaged_packs()) {
      if (!pack->is_suspect) note("log the damage in " + pack_file(pack->ref.id));
    }
    if (!dry_run_) checker_.log_damage();
  }

  void write_off(const std::set<Address>& lost) {
    constexpr std::size_t kMostInARecord = 1 << 20;
    std::vector<Address> fresh;
    for (const Address& address : lost) {
      if (!log_.is_written_off(address)) fresh.push_back(address);
    }
    if (fresh.empty()) return;
    note(fmt::format("write off {} lost object{}, so that gc goes on", fresh.size(),
                     fresh.size() == 1 ? "" : "s"));
    while (!dry_run_ && !fresh.empty()) {
      std::vector<Change> changes;
      for (; !fresh.empty() && changes.size() < kMostInARecord; fresh.pop_back()) {
        changes.emplace_back(WriteOff{fresh.back()});
      }
      log_.commit([&] { return changes; });
    }
  }

  void rebuild_index() const {
    IndexedLog log = store_.open_log();
    log.distrust_index();
    log.position();
  }

  const StoreContext& store_;
  Backend& backend_;
  bool dry_run_;
  Checker checker_;
  ReplayedLog& log_;
  RepairResult result_;
};

}  // namespace

RepairResult repair_store(const StoreContext& store, const RepairOptions& options) {
  if (!options.dry_run) store.check_writable();
  return Repair(store, options).run();
}

}  // namespace tensorcas
