#include "store/maintenance/checker.h"

#include <algorithm>

#include "store/backend/command_hint.h"
#include "store/log/config.h"
#include "store/log/log_files.h"
#include "store/log/summary_files.h"
#include "store/maintenance/leftovers.h"
#include "store/maintenance/maintenance.h"

namespace tensorcas {
namespace {

/// One of the two copies of a record or a summary.
struct LogFile {
  /// `read` returns the sound bytes, or nothing or a CorruptError.
  LogFile(Backend& backend, std::string file, const std::function<std::optional<Bytes>()>& read)
      : name(std::move(file)) {
    // What a disk cannot read on a second try is damaged.
    for (int attempt = 0; attempt < 2 && !sound; ++attempt) {
      try {
        sound = unless_damaged(read).value_or(std::nullopt);
        const auto opened = sound ? nullptr : backend.open(name);
        is_missing = !sound && !opened;
        is_empty = opened && opened->size() == 0;
        return;
      } catch (const IoError& error) {
        if (error.code() != EIO) throw;
      }
    }
  }

  std::string name;
  std::optional<Bytes> sound;
  bool is_missing = false;
  bool is_empty = false;
};

/// The pack that shares a file with this record, unless gc has dropped it.
std::optional<PackRef> inline_pack_of(ByteSpan record, std::uint64_t number,
                                      const ReplayedLog& log) {
  for (const Change& change : parse_record(record, number).changes) {
    const auto* add = std::get_if<AddPack>(&change);
    if (add == nullptr || add->pack.id != add->pack.id.in_record(number)) continue;
    const auto known = log.packs().find(add->pack.id);
    if (known != log.packs().end() && !known->second.is_dropped()) return add->pack;
  }
  return std::nullopt;
}

}  // namespace

Checker::Checker(const StoreContext& store, const Hooks& hooks, bool may_write)
    : backend_(*store.backend),
      pool_(backend_, store.options.threads, hooks),
      log_(backend_, {.skips_lost_records = true}) {
  if (may_write) unless_unreadable([&] { return &marker_.emplace(backend_, log_.position()); });
}

std::vector<BadLogFile> Checker::bad_log_files() {
  std::vector<BadLogFile> bad;
  const auto compare = [&](std::uint64_t number, const LogFile& first, const LogFile& spare,
                           bool may_restore_first) {
    if (first.sound && spare.sound != first.sound) {
      bad.push_back(
          {number, spare.name, *first.sound, spare.is_missing, spare.is_missing || spare.is_empty});
    } else if (!first.sound && spare.sound && may_restore_first) {
      bad.push_back({number, first.name, *spare.sound, first.is_missing, false});
    }
  };
  for (const std::uint64_t number : list_records(backend_)) {
    if (number < log_.summarized() || number > log_.position()) continue;
    const auto copy_in = [&](const char* folder) {
      return LogFile(backend_, log_file(number, folder),
                     [&] { return read_record_bytes(backend_, number, folder); });
    };
    const LogFile first = copy_in(kLogFolder);
    const LogFile spare = copy_in(kSpareLogFolder);
    const std::optional<Bytes>& sound = first.sound ? first.sound : spare.sound;
    // The files that hold a pack are judged and mended as packs.
    const auto pack = sound ? inline_pack_of(*sound, number, log_) : std::nullopt;
    if (!pack || !has_twin(*pack)) compare(number, first, spare, !pack);
    pool_.report();
  }
  const auto summary_in = [&](const std::string& name) {
    return LogFile(backend_, name, [&] {
      const auto summary = read_summary_file(backend_, name);
      return summary ? std::optional(summary->encode()) : std::nullopt;
    });
  };
  const auto summaries = summary_files(log_.summarized());
  if (log_.summarized() > 0)
    compare(log_.summarized(), summary_in(summaries.front()), summary_in(summaries.back()), true);
  // A gc may be deleting them just now.
  const std::uint64_t obsolete_before = bad.empty() ? 0 : last_listed_summary(backend_);
  std::erase_if(bad, [&](const BadLogFile& file) { return file.number < obsolete_before; });
  return bad;
}

const DamageScan& Checker::scan(bool deep) {
  // What looks damaged may have been moved by a gc.
  do {
    scan_.emplace(backend_, log_, pool_, deep);
  } while (!(scan_->damaged_packs().empty() && scan_->lost().empty()) &&
           log_.catch_up_on_missing_packs());
  return *scan_;
}

CheckResult Checker::result() {
  CheckResult result{
      .hurt = scan_->hurt(), .names = log_.names().size(), .read_bytes = scan_->read_bytes()};
  if (config_needs_repair(backend_))
    result.damage.push_back({"config", "it is damaged or missing"});
  for (const BadLogFile& file : bad_log_files()) {
    if (file.is_unwritten_spare) continue;
    result.damage.push_back({file.name, std::string("it is ") +
                                            (file.is_missing ? "missing" : "damaged") +
                                            ", but it has a sound copy"});
  }
  for (const auto& [first, last] : log_.lost_records()) {
    const std::string which =
        first == last ? "it" : "it or the " + std::to_string(last - first) + " after it";
    result.damage.push_back(
        {log_file(first), "no copy of " + which + " is sound, so names may be missing or old"});
  }
  for (const auto& [pack, problem] : scan_->damaged_packs()) {
    result.damage.push_back({pack_file(pack->ref.id), problem, pack->is_suspect});
  }
  for (const PackRef& pack : Leftovers(backend_, log_).unexplained) {
    result.damage.push_back(
        {pack_file(pack.id), "no record explains it, so the log may have lost one"});
  }
  std::ranges::sort(result.damage, {}, &Damage::file);
  result.ok = result.hurt.empty() && std::ranges::all_of(result.damage, &Damage::was_known);
  result.advice = advice_for(result);
  return result;
}

void Checker::log_damage() {
  log_.commit([&] {
    std::vector<Change> changes;
    for (const auto& [pack, problem] : scan_->damaged_packs()) {
      if (!pack->is_suspect && !pack->is_dropped()) changes.emplace_back(SuspectPack{pack->ref.id});
    }
    return changes;
  });
}

std::string Checker::advice_for(const CheckResult& result) const {
  const std::string repair = command_hint("repair", backend_);
  if (!scan_->gone().empty() && is_purged(backend_)) {
    return "This file system deletes old files. To clear away the snapshots that it took, run " +
           repair;
  }
  if (!result.hurt.empty()) {
    const std::string options =
        "Saving or importing the same content again heals a hurt snapshot, and so does restoring "
        "the damaged files, or repairing with --from and a backup. Its sound tensors "
        "still load. To give one up, run " +
        command_hint("rm", backend_) + " NAME";
    const auto is_written_off = [&](const Address& each) { return log_.is_written_off(each); };
    return std::ranges::all_of(scan_->lost(), is_written_off)
               ? options
               : "To rescue what is readable, run " + repair + "\n" + options;
  }
  if (result.damage.empty()) return "";
  const auto has_table = [](const auto& each) { return each.first->has_table; };
  if (!result.ok || !std::ranges::all_of(scan_->damaged_packs(), has_table)) {
    return "No snapshot is hurt. To mend the damage, run " + repair;
  }
  return "No snapshot is hurt. To delete the damaged copies, run " + command_hint("gc", backend_);
}

CheckResult check_store(const StoreContext& store, const CheckOptions& options) {
  const bool may_write = !store.options.readonly;
  Checker checker(store, options.hooks, may_write);
  checker.scan(options.deep);
  CheckResult result = checker.result();
  // A check needs no right to write.
  if (may_write)
    unless_unreadable([&] {
      checker.log_damage();
      return true;
    });
  return result;
}

}  // namespace tensorcas
