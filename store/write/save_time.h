#pragma once

// A name's time decides its place in its run. This is the rule for when a save keeps an earlier
// time, so that touching an old checkpoint does not make it the latest.

#include "store/index/indexed_log.h"

namespace tensorcas {

/// Saving the same tensors under a name again keeps that name's time. A new snapshot in the folder
/// of a checkpoint takes the folder's. Otherwise this returns nothing.
std::optional<std::int64_t> time_to_keep(const NameRecord& record, std::span<const Entry> entries,
                                         IndexedLog& log, const std::function<Reader()>& reader);

}  // namespace tensorcas
