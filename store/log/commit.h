#pragma once

// This is the one way in which a store changes. A writer catches up with the log, decides what to
// change, and creates the next record. If another writer was first, it starts again. So every
// decision is made on the very state that it applies to, and nobody needs a lock.
//
// The first record that version 1 of the format cannot express also announces the store's first
// fence. That one record is the upgrade, since a program of version 1 refuses to read past it.

#include <functional>

#include "store/format/inline_pack.h"
#include "store/log/log_position.h"
#include "tensorcas/backend.h"

namespace tensorcas {

/// Looks at the state, and returns the changes for the next record. It may be called many times. A
/// Fence among them is a request for a new one, whose fields the commit fills in.
using PrepareChanges = std::function<std::vector<Change>()>;

struct CaughtUp {
  LogPosition position;
  bool has_lost_its_fences;  ///< They were deleted by mistake, so the commit announces another.
};

struct CommitOptions {
  /// It goes into the record's own file. The changes must add it.
  const InlinePack* pack = nullptr;
  /// On a full disk, such a record may use the store's reserve. So may one that only removes names.
  bool is_maintenance = false;
};

/// Commits what `prepare` returns. `catch_up` brings the state that it looks at up to date. The
/// result is the new record, or nothing if there was nothing to commit.
std::optional<LogRecord> commit_record(Backend& backend, const std::function<CaughtUp()>& catch_up,
                                       const PrepareChanges& prepare, const CommitOptions& options);

}  // namespace tensorcas
