#pragma once

// Compaction keeps the log short. It writes a summary of the store's state, and deletes the records
// before it. It is safe beside any other use of the store, and safe to interrupt, because the order
// is always the same: first the summary, then the older fences, and only then the records.

#include "store/log/replayed_log.h"

namespace tensorcas {

/// Whether an ordinary commit should go on to compact the log. `entries` counts names and packs, so
/// that summaries cost each commit the same on average, however large the store is.
bool is_compaction_due(const LogPosition& position, std::uint64_t entries);

/// For that commit. It keeps the summary before the new one and the records since, so that other
/// hosts, which are seldom so far behind, need not read a summary.
void compact_log_gently(Backend& backend);

bool has_room_for_summary(Backend& backend, ReplayedLog& log);

/// For gc and repair: announces a fence, and writes the summary of that record.
void write_summary(Backend& backend, ReplayedLog& log);

/// Deletes the records before the summary with this number, except those that hold a pack.
void trim_log(Backend& backend, ReplayedLog& log, std::uint64_t summary);

/// Keeps the files that a replay needs from being purged for their age.
void refresh_log(Backend& backend);

}  // namespace tensorcas
