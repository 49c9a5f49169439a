#pragma once

// These functions answer questions about the order of a run's checkpoints, which is the order of
// their names in the log.
//
// A snapshot that is added to a checkpoint's folder takes over the folder's time, and the folder
// stands where the first snapshot with that time does. So adding to it does not make it the latest.

#include <algorithm>
#include <functional>

#include "store/index/names.h"
#include "tensorcas/runs.h"

namespace tensorcas {

/// The names that a listing with this prefix shows, newest first. For snapshots, those are the ones
/// that the prefix covers().
std::vector<NameRecord> names_under(NameIndex names, const Name& prefix);

/// The newest checkpoint that the prefix covers. A prefix within a checkpoint gives a snapshot.
std::optional<std::string> latest_checkpoint(NameIndex names, const std::string& prefix);

/// The snapshot that one of this name most likely resembles: its like in the run's newest
/// checkpoint, or else the newest in its folder.
std::optional<NameRecord> default_parent(NameIndex names, const std::string& name);

/// The one that gives a checkpoint its place, among its snapshots from the newest to the oldest.
template <class Records, class Projection = std::identity>
auto placing_snapshot(const Records& snapshots, Projection record_of = {}) {
  const std::int64_t time = record_of(snapshots.front()).saved_at_ns;
  return std::ranges::find(snapshots.rbegin(), snapshots.rend(), time,
                           [&](const auto& each) { return record_of(each).saved_at_ns; });
}

/// The snapshots of a checkpoint, newest first: one of its own name, and those in its folder.
std::vector<NameRecord> snapshots_of(NameIndex names, const std::string& checkpoint);

/// The first of snapshots_of(), found without reading them all.
std::optional<NameRecord> newest_snapshot_of(NameIndex names, const std::string& checkpoint);

/// The snapshot that a load of a checkpoint's folder means: its only one, or the one with a model's
/// weights. An import of the folder leaves a snapshot under its own name, which does not count.
/// The members come newest first.
std::optional<std::string> weights_among(std::vector<NameRecord> members,
                                         const std::string& folder);

/// What to set again after this name, so that it goes into the middle of its folder's history: the
/// snapshots there that are later, oldest first.
std::vector<NameRecord> later_checkpoints(NameIndex names, const std::string& name,
                                          const std::function<bool(const NameRecord&)>& is_later);

}  // namespace tensorcas
