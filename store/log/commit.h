#pragma once

// This is the one way in which a store changes. A writer catches up with the log, decides what to
// change, and creates the next record. If another writer was first, it starts again. So every
// decision is made on the very state that it applies to, and nobody needs a lock.

#include <functional>

#include "store/format/record.h"
#include "tensorcas/backend.h"

namespace tensorcas {

/// Looks at the state, and returns the changes for the next record. It may be called many times.
using PrepareChanges = std::function<std::vector<Change>()>;

/// Commits what `prepare` returns. `catch_up` brings the state that it looks at up to date, and
/// returns the number of the last record. The result is false if there was nothing to commit.
///
/// On a full disk, a record may use the store's reserve if it only removes names, or if it is part
/// of the store's maintenance.
bool commit_record(Backend& backend, const std::function<std::uint64_t()>& catch_up,
                   const PrepareChanges& prepare, bool is_maintenance = false);

}  // namespace tensorcas
