#include "store/log/compaction.h"

#include <set>

#include "store/backend/reserve.h"
#include "store/log/config.h"
#include "store/log/log_files.h"
#include "store/log/marker.h"
#include "store/log/summary_files.h"

namespace tensorcas {
namespace {

/// Returns the number of the oldest one that is left.
std::uint64_t remove_fences_before(Backend& backend, ReplayedLog& log, std::uint64_t record) {
  // It goes by the log, since a listing may lack one.
  std::vector<Fence> fences = log.fences();
  std::erase_if(fences, [&](const Fence& fence) { return fence.record >= record; });
  for (const Fence& fence : fences) {
    try {
      backend.remove(fence.file());
      log.note_deleted(fence);
    } catch (const IoError& error) {
      if (error.code() != EPERM) throw;  // In a sticky folder it is another user's.
    }
  }
  return log.fences().front().record;
}

/// Returns the oldest of the records up to the store's upgrade that must stay. A host that was
/// paused before the upgrade knows no fence, so it is safe only while it can read on to that
/// record.
std::uint64_t first_unfenced_to_keep(Backend& backend, const ReplayedLog& log) {
  constexpr std::uint64_t kAlwaysKept = 64;
  if (log.first_fenced() <= kAlwaysKept) return 0;
  const auto is_from_before = [&](const MarkerInfo& marker) {
    return (marker.position < log.first_fenced() || marker.tag == kUpgradeTag) &&
           !marker.has_expired();
  };
  return std::ranges::any_of(list_markers(backend), is_from_before)
             ? 0
             : log.first_fenced() - kAlwaysKept;
}

}  // namespace

bool is_compaction_due(const LogPosition& position, std::uint64_t entries) {
  constexpr std::uint64_t kFewestRecords = 512;
  return position.is_fenced() &&
         position.record - position.fences.front().record >= std::max(kFewestRecords, entries / 4);
}

void compact_log_gently(Backend& backend) {
  ReplayedLog log(backend, {.reads_tables = false});
  const std::uint64_t earlier = log.summarized();
  write_summary(backend, log);
  trim_log(backend, log, earlier);
}

bool has_room_for_summary(Backend& backend, ReplayedLog& log) {
  const std::optional<std::uint64_t> free = backend.free_space();
  // It takes a fence and a record too.
  const auto needed = [&] {
    return 2 * (log.make_summary().encode().size() + 2 * kReserveFileSize);
  };
  return !free || *free > kPackSize || *free + reserve_size(backend) >= needed();
}

void write_summary(Backend& backend, ReplayedLog& log) {
  log.commit([] { return std::vector<Change>{Fence{}}; });
  remove_fences_before(backend, log, log.summarized());
  const Summary summary = log.make_summary();
  const Bytes bytes = summary.encode();
  for (const std::string& name : summary_files(summary.number))
    put_using_reserve(backend, name, bytes);
  log.note_summarized();
}

void trim_log(Backend& backend, ReplayedLog& log, std::uint64_t summary) {
  if (summary == 0) return;
  try {
    upgrade_config(backend);
  } catch (const IoError& error) {
    if (error.code() != EPERM) throw;
    return;  // In a sticky folder, that falls to the user who made the store.
  }
  const std::uint64_t first_kept = first_unfenced_to_keep(backend, log);
  const std::uint64_t end = std::min(summary, remove_fences_before(backend, log, summary));

  std::map<std::uint64_t, PackRef> with_packs;
  for (const auto& [id, pack] : log.packs()) {
    if (id.is_inline() && !pack.is_dropped()) with_packs[id.record()] = pack.ref;
  }
  std::vector<std::string> obsolete;
  for (const std::uint64_t number : list_records(backend)) {
    if (number >= end || (number >= first_kept && number <= log.first_fenced())) continue;
    const auto pack = with_packs.find(number);
    if (pack == with_packs.end() || !has_twin(pack->second))
      obsolete.push_back(log_file(number, kSpareLogFolder));
    if (pack == with_packs.end()) obsolete.push_back(log_file(number));
  }
  for (const std::string& name : backend.list(kSummaryFolder)) {
    if (number_of_summary_file(name).value_or(end) < end)
      obsolete.push_back(kSummaryFolder + ("/" + name));
  }
  remove_files(backend, obsolete);
}

void refresh_log(Backend& backend) {
  if (!backend.refresh(kConfigFile)) return;  // The others are refreshed with it, so none is older.
  const std::uint64_t summary = last_listed_summary(backend);
  for (const std::uint64_t number : list_records(backend)) {
    if (number < summary) continue;
    for (const char* folder : {kLogFolder, kSpareLogFolder})
      backend.refresh(log_file(number, folder));
  }
  for (const std::string folder : {kSummaryFolder, kReserveFolder}) {
    for (const std::string& name : backend.list(folder))
      backend.refresh((folder + '/').append(name));
  }
}

}  // namespace tensorcas
