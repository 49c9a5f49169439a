#pragma once

// Questions about the order of a run's checkpoints. A checkpoint stands where the newest of its
// snapshots does in the order of the log.

#include <functional>

#include "store/index/names.h"
#include "tensorcas/runs.h"

namespace tensorcas {

/// The newest checkpoint that the prefix covers. A prefix within a checkpoint gives a snapshot.
std::optional<std::string> latest_checkpoint(NameIndex names, const std::string& prefix);

/// The snapshot that one of this name most likely resembles: its like in the run's newest
/// checkpoint, or else the newest in its folder.
std::optional<NameRecord> default_parent(NameIndex names, const std::string& name);

/// The snapshots within a checkpoint that is a folder, newest first. None for any other name.
std::vector<NameRecord> members_of(NameIndex names, const std::string& checkpoint);

/// What to set again after this name, so that it goes into the middle of its folder's history: a
/// snapshot of each other checkpoint there, back to the first that is not later. Oldest first.
std::vector<NameRecord> later_checkpoints(NameIndex names, const std::string& name,
                                          const std::function<bool(const NameRecord&)>& is_later);

}  // namespace tensorcas
