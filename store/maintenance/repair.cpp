// A repair deletes no data. It writes damaged files anew, and adds copies and records.
#include <fmt/core.h>

#include "store/index/indexed_log.h"
#include "store/log/compaction.h"
#include "store/log/config.h"
#include "store/maintenance/checker.h"
#include "store/maintenance/fetch_lost.h"
#include "store/maintenance/lost_records.h"
#include "store/maintenance/maintenance.h"
#include "store/maintenance/salvage.h"

namespace tensorcas {
namespace {

class Repair {
 public:
  Repair(const StoreContext& store, const RepairOptions& options, const StoreContext* other)
      : store_(store),
        other_(other),
        hooks_(options.hooks),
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

    mend_packs(current_scan());
    if (other_ != nullptr) fetch_from(*other_);
    if (is_purged(backend_)) remove_purged_names(current_scan());

    const DamageScan& scan = current_scan();
    if (scan.hurt().empty()) retire_packs_without_table(scan.position());
    log_damage(scan);
    write_off(scan.lost());

    current_scan();
    result_.check = checker_.result();
    if (!dry_run_) rebuild_index();
    return std::move(result_);
  }

 private:
  using Remembered = std::map<PackId, std::vector<PackEntry>>;

  void note(std::string action) { result_.actions.push_back(std::move(action)); }

  /// It scans again only if something has been done since.
  const DamageScan& current_scan() {
    if (std::exchange(actions_scanned_, result_.actions.size()) != result_.actions.size())
      scan_ = &checker_.scan(/*deep=*/true);
    return *scan_;
  }

  void mend_packs(const DamageScan& scan) {
    for (const auto& [pack, problem] : scan.damaged_packs()) {
      const auto copies = log_.objects().begin() + pack->first_copy;
      const auto is_damaged = [](const StoredCopy& copy) {
        return copy.health == Health::kDamaged;
      };
      if (!pack->has_table || !pack->is_live() ||
          std::any_of(copies, copies + pack->copy_count, is_damaged))
        continue;
      const auto file = MendedPack::open(backend_, pack->ref.id, pack->ref.size);
      if (!file) continue;
      try {
        if (!dry_run_) file->rewrite();
      } catch (const IoError& error) {
        if (error.code() != EPERM) throw;
        continue;  // In a sticky folder it is another user's. gc copies what it holds.
      }
      if (!dry_run_) pack->health = Health::kSound;
      note("mend " + pack_file(pack->ref.id) + " from its parity");
    }
  }

  void fetch_from(const StoreContext& other) {
    LostObjectFetcher fetcher(store_, log_, other, dry_run_);
    std::size_t total = 0;
    while (const std::size_t count = fetcher.fetch(current_scan().lost(), hooks_)) {
      total += count;
      actions_scanned_.reset();
    }
    if (total > 0)
      note(fmt::format("fetch {} lost object{} from {}", total, total == 1 ? "" : "s",
                       quote(other.backend->location())));
  }

  /// A file that is merely missing may come back from a backup, but a purged one was meant to go.
  void remove_purged_names(const DamageScan& scan) {
    for (const auto& [added, pack] : packs_without_table()) {
      if (backend_.open(pack_file(pack->ref.id))) return;  // What seems gone may be in there.
    }
    const std::vector<NameRecord>& gone = scan.gone();
    for (const NameRecord& record : gone)
      note("remove " + quote(record.name.text) + ", whose files were purged");
    if (dry_run_) return;
    log_.commit([&] {
      std::vector<Change> changes;
      for (const NameRecord& record : gone) {
        // One that has been saved again since is whole.
        const auto now = log_.find_name(record.name);
        if (now && now->address == record.address && now->scrub_turn == record.scrub_turn &&
            now->saved_at_ns == record.saved_at_ns) {
          changes.emplace_back(RemoveName{record.name});
        }
      }
      return changes;
    });
  }

  void mend_small_files() {
    if (log_.lacks_a_fence() && log_.lost_records().empty()) {
      if (!dry_run_) write_summary(backend_, log_);
      note("replace the lost fence of the log");
    }
    if (config_needs_repair(backend_)) {
      if (!dry_run_) rewrite_config(backend_, log_.first_fenced() > 0 ? kFormatVersion : 1);
      note("write config anew");
    }
    for (const BadLogFile& file : checker_.bad_log_files()) {
      if (!dry_run_) backend_.put(file.name, file.sound);
      note("restore " + file.name + " from its twin");
    }
  }

  std::multimap<std::uint64_t, const LoggedPack*> packs_without_table() const {
    std::multimap<std::uint64_t, const LoggedPack*> packs;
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
  const StoreContext* other_;
  const Hooks& hooks_;
  Backend& backend_;
  bool dry_run_;
  Checker checker_;
  ReplayedLog& log_;
  RepairResult result_;
  const DamageScan* scan_ = nullptr;
  std::optional<std::size_t> actions_scanned_;
};

}  // namespace

RepairResult repair_store(const StoreContext& store, const RepairOptions& options,
                          const StoreContext* other) {
  if (!options.dry_run) store.check_writable();
  return Repair(store, options, other).run();
}

}  // namespace tensorcas
