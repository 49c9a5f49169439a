// Each step of a repair only adds: files that were lost, copies, and records. gc does the deleting.
#include <fmt/core.h>

#include "store/async/save_queue.h"
#include "store/catalog.h"
#include "store/check/checker.h"
#include "store/check/lost_records.h"
#include "store/check/salvage.h"
#include "store/format/config.h"

namespace tensorcas {
namespace {

class Repair {
 public:
  Repair(const Repository& repository, const RepairOptions& options)
      : repository_(repository),
        backend_(*repository.backend),
        dry_run_(options.dry_run),
        checker_(repository, options.hooks, !options.dry_run),
        ledger_(checker_.ledger()) {}

  RepairResult run() && {
    mend_small_files();
    Remembered remembered = remembered_tables();  // A loss of records voids the index.
    recover_lost_records(repository_, ledger_, dry_run_, result_);
    // Oldest first, so that bases come before their deltas.
    for (const auto& [added, pack] : packs_without_table()) {
      const PackId id = pack->ref().id;
      const std::size_t count =
          salvage(repository_, ledger_, id, std::move(remembered[id]), dry_run_);
      if (count > 0) note(fmt::format("copy {} sound objects out of {}", count, pack_file(id)));
    }

    const Inspection& inspection = checker_.inspect(/*deep=*/true);
    if (inspection.hurt().empty()) retire_packs_without_table(inspection.position());
    log_damage(inspection);
    write_off(inspection.lost());

    checker_.inspect(/*deep=*/true);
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

  std::multimap<std::uint64_t, const Ledger::Pack*> packs_without_table() const {
    std::multimap<std::uint64_t, const Ledger::Pack*> packs;
    for (const auto& [id, pack] : ledger_.packs()) {
      if (pack.is_live() && !pack.has_table) packs.emplace(pack.added, &pack);
    }
    return packs;
  }

  /// Only hints: salvage() believes none without the bytes to prove it.
  Remembered remembered_tables() const {
    Remembered tables;
    Catalog catalog(repository_);
    for (const auto& [added, pack] : packs_without_table()) {
      const PackId id = pack->ref().id;
      if (!backend_.open(pack_file(id))) continue;
      auto rows = unless_damaged(
          [&] { return catalog.query([&](Index& index) { return index.entries_in(id); }); });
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
      changes.emplace_back(RetirePack{pack->ref()});
      note("leave " + pack_file(pack->ref().id) + ", which no snapshot needs, to gc");
    }
    if (dry_run_) return;
    ledger_.commit([&] {
      std::erase_if(changes, [&](const Change& change) {
        return !ledger_.packs().at(std::get<RetirePack>(change).pack.id).is_live();
      });
      return changes;
    });
  }

  void log_damage(const Inspection& inspection) {
    for (const auto& [pack, problem] : inspection.damaged_packs()) {
      if (!pack->is_suspect) note("log the damage in " + pack_file(pack->ref().id));
    }
    if (!dry_run_) checker_.log_damage();
  }

  void write_off(const std::set<Address>& lost) {
    constexpr std::size_t kMostInARecord = 1 << 20;
    std::vector<Address> fresh;
    for (const Address& address : lost) {
      if (!ledger_.is_written_off(address)) fresh.push_back(address);
    }
    if (fresh.empty()) return;
    note(fmt::format("write off {} lost object{}, so that gc goes on", fresh.size(),
                     fresh.size() == 1 ? "" : "s"));
    while (!dry_run_ && !fresh.empty()) {
      std::vector<Change> changes;
      for (; !fresh.empty() && changes.size() < kMostInARecord; fresh.pop_back()) {
        changes.emplace_back(WriteOff{fresh.back()});
      }
      ledger_.commit([&] { return changes; });
    }
  }

  void rebuild_index() const {
    Catalog catalog(repository_);
    catalog.distrust_index();
    catalog.position();
  }

  const Repository& repository_;
  Backend& backend_;
  bool dry_run_;
  Checker checker_;
  Ledger& ledger_;
  RepairResult result_;
};

}  // namespace

RepairResult Store::repair(const RepairOptions& options) const {
  if (!options.dry_run) repository_->check_writable();
  repository_->queue().wait(options.hooks);
  return Repair(*repository_, options).run();
}

}  // namespace tensorcas
