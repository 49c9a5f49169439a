#include "store/check/checker.h"

#include <algorithm>

#include "store/advice.h"
#include "store/async/save_queue.h"
#include "store/format/config.h"
#include "store/gc/leftovers.h"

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

Checker::Checker(const Repository& repository, const Hooks& hooks, bool may_write)
    : backend_(*repository.backend),
      crew_(backend_, repository.options.threads, hooks),
      ledger_(backend_, Ledger::AtLoss::kGoOn) {
  if (may_write) unless_unreadable([&] { return &marker_.emplace(backend_, ledger_.position()); });
}

std::vector<BadLogFile> Checker::bad_log_files() {
  std::vector<BadLogFile> bad;
  for (std::uint64_t number = 1; number <= ledger_.position(); ++number) {
    const LogFile record(backend_, number, kLogFolder);
    const LogFile spare(backend_, number, kSpareLogFolder);
    if (record.is_sound && spare.bytes != record.bytes) {
      bad.push_back(
          {spare.name, *record.bytes, !spare.bytes, !spare.bytes || spare.bytes->empty()});
    } else if (!record.is_sound && spare.is_sound) {
      bad.push_back({record.name, *spare.bytes, !record.bytes, false});
    }
    crew_.report();
  }
  return bad;
}

const Inspection& Checker::inspect(bool deep) {
  // What looks damaged may have been moved by a gc.
  do {
    inspection_.emplace(backend_, ledger_, crew_, deep);
  } while (!(inspection_->damaged_packs().empty() && inspection_->lost().empty()) &&
           ledger_.catch_up_on_missing_packs());
  return *inspection_;
}

CheckResult Checker::result() {
  CheckResult result{.hurt = inspection_->hurt(),
                     .names = ledger_.names().size(),
                     .read_bytes = inspection_->read_bytes()};
  if (config_needs_repair(backend_))
    result.damage.push_back({"config", "it is damaged or missing"});
  for (const BadLogFile& file : bad_log_files()) {
    if (file.is_unwritten_spare) continue;
    result.damage.push_back({file.name, std::string("it is ") +
                                            (file.is_missing ? "missing" : "damaged") +
                                            ", but the record has a sound copy"});
  }
  for (const std::uint64_t number : ledger_.lost_records()) {
    result.damage.push_back(
        {log_file(number), "no copy of it is sound, so names may be missing or old"});
  }
  for (const auto& [pack, problem] : inspection_->damaged_packs()) {
    result.damage.push_back({pack_file(pack->ref().id), problem, pack->is_suspect});
  }
  for (const PackRef& pack : Leftovers(backend_, ledger_).unexplained) {
    result.damage.push_back(
        {pack_file(pack.id), "no record explains it, so the log may have lost one"});
  }
  std::ranges::sort(result.damage, {}, &Damage::file);
  result.ok = result.hurt.empty() && std::ranges::all_of(result.damage, &Damage::was_known);
  result.advice = advice_for(result);
  return result;
}

void Checker::log_damage() {
  ledger_.commit([&] {
    std::vector<Change> changes;
    for (const auto& [pack, problem] : inspection_->damaged_packs()) {
      if (!pack->is_suspect && !pack->is_dropped())
        changes.emplace_back(SuspectPack{pack->ref().id});
    }
    return changes;
  });
}

std::string Checker::advice_for(const CheckResult& result) const {
  const std::string repair = command_for("repair", backend_);
  if (!result.hurt.empty()) {
    const std::string options =
        "Saving or importing the same content again heals a hurt snapshot, and so does restoring "
        "the damaged files, or pushing a backup to this store with --verify. Its sound tensors "
        "still load. To give one up, run " +
        command_for("rm", backend_) + " NAME";
    const auto is_written_off = [&](const Address& each) { return ledger_.is_written_off(each); };
    return std::ranges::all_of(inspection_->lost(), is_written_off)
               ? options
               : "To rescue what is readable, run " + repair + "\n" + options;
  }
  if (result.damage.empty()) return "";
  const auto has_table = [](const auto& each) { return each.first->has_table; };
  if (!result.ok || !std::ranges::all_of(inspection_->damaged_packs(), has_table)) {
    return "No snapshot is hurt. To mend the damage, run " + repair;
  }
  return "No snapshot is hurt. To delete the damaged copies, run " + command_for("gc", backend_);
}

CheckResult Store::check(const CheckOptions& options) const {
  repository_->queue().wait(options.hooks);
  const bool may_write = !repository_->options.readonly;
  Checker checker(*repository_, options.hooks, may_write);
  checker.inspect(options.deep);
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
