#include "store/maintenance/checker.h"

#include <algorithm>

#include "store/backend/command_hint.h"
#include "store/log/config.h"
#include "store/log/log_files.h"
#include "store/maintenance/leftovers.h"
#include "store/maintenance/maintenance.h"

namespace tensorcas {
namespace {

struct LogFile {
  LogFile(Backend& backend, std::uint64_t number, const char* folder)
      : name(log_file(number, folder)),
        bytes(read(backend, name)),
        is_sound(bytes && unless_damaged([&] { return parse_record(*bytes, number); })) {}

  /// What a disk cannot read on a second try comes as a damaged file.
  static std::optional<Bytes> read(Backend& backend, const std::string& name) {
    for (int attempt = 0; attempt < 2; ++attempt) {
      try {
        return read_log_file(backend, name);
      } catch (const IoError& error) {
        if (error.code() != EIO) throw;
      }
    }
    return Bytes(1);
  }

  std::string name;
  std::optional<Bytes> bytes;
  bool is_sound;
};

}  // namespace

Checker::Checker(const StoreContext& store, const Hooks& hooks, bool may_write)
    : backend_(*store.backend),
      pool_(backend_, store.options.threads, hooks),
      log_(backend_, ReplayedLog::AtLoss::kGoOn) {
  if (may_write) unless_unreadable([&] { return &marker_.emplace(backend_, log_.position()); });
}

std::vector<BadLogFile> Checker::bad_log_files() {
  std::vector<BadLogFile> bad;
  for (std::uint64_t number = 1; number <= log_.position(); ++number) {
    const LogFile record(backend_, number, kLogFolder);
    const LogFile spare(backend_, number, kSpareLogFolder);
    if (record.is_sound && spare.bytes != record.bytes) {
      bad.push_back(
          {spare.name, *record.bytes, !spare.bytes, !spare.bytes || spare.bytes->empty()});
    } else if (!record.is_sound && spare.is_sound) {
      bad.push_back({record.name, *spare.bytes, !record.bytes, false});
    }
    pool_.report();
  }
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
                                            ", but the record has a sound copy"});
  }
  for (const std::uint64_t number : log_.lost_records()) {
    result.damage.push_back(
        {log_file(number), "no copy of it is sound, so names may be missing or old"});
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
  if (!result.hurt.empty()) {
    const std::string options =
        "Saving or importing the same content again heals a hurt snapshot, and so does restoring "
        "the damaged files, or pushing a backup to this store with --verify. Its sound tensors "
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
