#include "store/maintenance/sweeper.h"

#include "store/backend/reserve.h"
#include "store/log/compaction.h"
#include "store/log/summary_files.h"

namespace tensorcas {

void Sweeper::select() {
  plan_.reset();
  bring_up_to_date();
}

void Sweeper::release_memory() {
  plan_.reset();
  log_.forget_dropped_objects();
}

void Sweeper::sweep() {
  for (bool is_done = false; !is_done;) {
    const std::uint64_t deleted_before = deleted_packs_;
    is_done = commit([&](const LoggedPack& pack) -> std::optional<Change> {
      if (pack.is_live() && is_garbage(pack)) return RetirePack{pack.ref};
      if (pack.is_retired() && !is_garbage(pack)) return AddPack{pack.ref};
      return std::nullopt;
    });
    // Packs that another gc retires from here on have not been checked against the markers.
    const std::uint64_t unused_until = std::min(horizon(), log_.position());
    const bool has_dropped_all = commit([&](const LoggedPack& pack) -> std::optional<Change> {
      if (pack.is_retired() && pack.since <= unused_until && is_garbage(pack))
        return DropPack{pack.ref};
      return std::nullopt;
    });
    delete_dropped();
    is_done = (is_done && has_dropped_all) || deleted_packs_ == deleted_before;
  }
}

void Sweeper::remove(const Leftovers& leftovers) {
  log_.commit([&] { return for_unlogged<DropPack>(leftovers.packs, log_); });
  delete_dropped();
  for (const auto& [name, size] : leftovers.files) {
    if (remove_files(backend_, {&name, 1}, /*finished=*/false).front() != 0) deleted_bytes_ += size;
  }
}

void Sweeper::compact_log() {
  constexpr std::uint64_t kFewRecords = 32;
  const auto is_sound = [&](const std::string& name) {
    return read_summary_file(backend_, name).has_value();
  };
  if (log_.position() - log_.summarized() >= kFewRecords ||
      (log_.summarized() > 0 && !std::ranges::all_of(summary_files(log_.summarized()), is_sound))) {
    summarize_and_trim();
    return;
  }
  trim_log(backend_, log_, log_.summarized());  // An earlier gc may not have finished that.
}

bool Sweeper::is_garbage(const LoggedPack& pack) const {
  if (plan_->kept_bytes_in(pack) > 0 || plan_->pins(pack)) return false;
  return pack.is_retired() || (pack.is_live() && pack.has_table && pack.added <= plan_->began_at());
}

std::uint64_t Sweeper::horizon() const {
  std::uint64_t earliest = UINT64_MAX;
  for (const MarkerInfo& marker : list_markers(backend_)) {
    if (!marker.has_expired(grace_)) earliest = std::min(earliest, marker.position);
  }
  return earliest;
}

void Sweeper::bring_up_to_date() {
  while (true) {
    if (!plan_ || plan_->is_stale()) plan_ = std::make_unique<GcPlan>(log_, pool_, spared_);
    try {
      return plan_->extend();
    } catch (const CorruptError&) {
      plan_.reset();
      if (!log_.catch_up_on_missing_packs()) throw;
    }
  }
}

bool Sweeper::commit(const std::function<std::optional<Change>(const LoggedPack&)>& decide) {
  std::size_t most = SIZE_MAX;
  std::size_t count = 0;
  const auto prepare = [&] {
    bring_up_to_date();
    std::vector<Change> changes;
    for (const auto& [id, pack] : log_.packs()) {
      if (auto change = decide(pack); change && changes.size() < most)
        changes.push_back(std::move(*change));
    }
    count = changes.size();
    return changes;
  };
  constexpr std::size_t kMostInTheReserve = kReserveFileSize / 40;
  try {
    log_.commit(prepare);
    return true;
  } catch (const IoError& error) {
    if (!is_out_of_space(error) || count <= kMostInTheReserve) throw;
  }
  most = kMostInTheReserve;
  log_.commit(prepare);
  return false;
}

void Sweeper::delete_dropped() {
  std::vector<PackRef> dropped;
  for (const PackId& id : list_packs(backend_)) {
    const auto known = log_.packs().find(id);
    if (known != log_.packs().end() && known->second.is_dropped() && !known->second.is_deleted)
      dropped.push_back(known->second.ref);
  }
  for (const PackRef& pack : delete_files(dropped)) count_as_deleted(pack);

  // An inline pack can go only with its record, and that only once a summary has replaced it.
  dropped.clear();
  for (const auto& [id, pack] : log_.packs()) {
    if (id.is_inline() && pack.is_dropped() && !pack.is_deleted) dropped.push_back(pack.ref);
  }
  if (dropped.empty()) return;
  if (!summarize_and_trim()) {
    std::vector<std::string> spares;  // Their space may be enough for the summary.
    for (const PackRef& pack : dropped) spares.push_back(twin_file(pack.id));
    remove_files(backend_, spares);
    if (!summarize_and_trim()) return;
  }
  for (const PackRef& pack : dropped) count_as_deleted(pack);
}

std::vector<PackRef> Sweeper::delete_files(std::span<const PackRef> packs) {
  std::vector<std::string> files;
  std::vector<std::string> twins;
  for (const PackRef& pack : packs) {
    files.push_back(pack_file(pack.id));
    if (has_twin(pack)) twins.push_back(twin_file(pack.id));
  }
  remove_files(backend_, twins);
  const std::vector<std::uint8_t> is_gone = remove_files(backend_, files);
  std::vector<PackRef> gone;
  for (std::size_t i = 0; i < packs.size(); ++i) {
    if (is_gone[i] != 0) gone.push_back(packs[i]);
  }
  return gone;
}

void Sweeper::count_as_deleted(const PackRef& pack) {
  log_.note_deleted(pack.id);
  deleted_bytes_ += size_with_twin(pack);
  ++deleted_packs_;
}

bool Sweeper::summarize_and_trim() {
  // The summary may forget a dropped pack only if its file is surely gone, which no listing proves.
  std::vector<PackRef> unlisted;
  for (const auto& [id, pack] : log_.packs()) {
    if (pack.is_dropped() && !pack.is_deleted && !id.is_inline()) unlisted.push_back(pack.ref);
  }
  for (const PackRef& pack : delete_files(unlisted)) log_.note_deleted(pack.id);
  if (!has_room_for_summary(backend_, log_)) return false;
  try {
    write_summary(backend_, log_);
  } catch (const IoError& error) {
    if (!is_out_of_space(error)) throw;
    return false;
  }
  trim_log(backend_, log_, log_.summarized());
  return true;
}

}  // namespace tensorcas
