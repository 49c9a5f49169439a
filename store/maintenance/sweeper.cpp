#include "store/maintenance/sweeper.h"

#include "store/backend/latency.h"

namespace tensorcas {
namespace {

/// In a folder with the sticky bit, another user's file is left to that user's gc.
bool remove_unless_anothers(Backend& backend, const std::string& name) {
  try {
    backend.remove(name);
    return true;
  } catch (const IoError& error) {
    if (error.code() != EPERM) throw;
    return false;
  }
}

}  // namespace

void Sweeper::select() {
  plan_.reset();
  bring_up_to_date();
}

void Sweeper::sweep() {
  commit([&](const ReplayedLog::Pack& pack) -> std::optional<Change> {
    if (pack.is_live() && is_garbage(pack)) return RetirePack{pack.ref};
    if (pack.is_retired() && !is_garbage(pack)) return AddPack{pack.ref};
    return std::nullopt;
  });
  // Packs that another gc retires from here on have not been checked against the markers.
  const std::uint64_t unused_until = std::min(horizon(), log_.position());
  commit([&](const ReplayedLog::Pack& pack) -> std::optional<Change> {
    if (pack.is_retired() && pack.since <= unused_until && is_garbage(pack)) {
      return DropPack{pack.ref};
    }
    return std::nullopt;
  });
  delete_dropped();
}

void Sweeper::remove(const Leftovers& leftovers) {
  log_.commit([&] { return for_unlogged<DropPack>(leftovers.packs, log_); });
  delete_dropped();
  for (const auto& [name, size] : leftovers.files) {
    if (remove_unless_anothers(backend_, name)) deleted_bytes_ += size;
  }
}

bool Sweeper::is_garbage(const ReplayedLog::Pack& pack) const {
  if (!plan_->kept_in(pack).objects.empty() || plan_->pins(pack)) return false;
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

void Sweeper::commit(const std::function<std::optional<Change>(const ReplayedLog::Pack&)>& decide) {
  log_.commit([&] {
    bring_up_to_date();
    std::vector<Change> changes;
    for (const auto& [id, pack] : log_.packs()) {
      if (auto change = decide(pack)) changes.push_back(std::move(*change));
    }
    return changes;
  });
}

void Sweeper::delete_dropped() {
  std::vector<PackRef> dropped;
  for (const PackId& id : list_packs(backend_)) {
    const auto known = log_.packs().find(id);
    if (known == log_.packs().end() || !known->second.is_dropped()) continue;
    dropped.push_back(known->second.ref);
  }
  std::vector<char> is_deleted(dropped.size());
  parallel_requests(backend_, dropped.size(), [&](std::size_t i) {
    is_deleted[i] = remove_unless_anothers(backend_, pack_file(dropped[i].id)) ? 1 : 0;
  });
  for (std::size_t i = 0; i < dropped.size(); ++i) {
    if (is_deleted[i] == 0) continue;
    deleted_bytes_ += dropped[i].size;
    ++deleted_packs_;
  }
}

}  // namespace tensorcas
