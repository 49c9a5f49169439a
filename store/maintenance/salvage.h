#pragma once

// Getting objects out of a pack whose table is damaged or cut off.

#include "store/context/store_context.h"
#include "store/log/replayed_log.h"

namespace tensorcas {

/// Whatever looks like a row of a table, anywhere in a pack's bytes. Most of a damaged table does.
std::vector<PackEntry> guess_rows(ByteSpan pack);
std::vector<PackEntry> guess_rows(Backend& backend, const PackId& pack);

/// Tries the rows that the pack seems to have and those that the index remembers, and copies out
/// each object that hashes to its address and has no other sound copy. Returns their number.
std::size_t salvage(const StoreContext& store, ReplayedLog& log, const PackId& pack,
                    std::vector<PackEntry> remembered, bool dry_run);

}  // namespace tensorcas
