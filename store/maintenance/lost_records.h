#pragma once

// Going on after both copies of a log record are lost.

#include "store/context/store_context.h"
#include "store/log/replayed_log.h"
#include "tensorcas/health.h"

namespace tensorcas {

/// Adds the packs that no record explains, and writes a summary that stands for the lost records.
/// An index that had read those gives the names back. Otherwise the snapshots that no record names
/// get names under "lost+found/", as the oldest of all.
void recover_lost_records(const StoreContext& store, ReplayedLog& log, bool dry_run,
                          RepairResult& result);

}  // namespace tensorcas
