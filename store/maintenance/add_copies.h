#pragma once

// gc and repair never move an object. They write another copy of it and commit that, and a later
// sweep finds that the old copy is not needed. This is how they write such copies.

#include "store/context/store_context.h"
#include "store/log/replayed_log.h"
#include "store/write/pack_writer.h"

namespace tensorcas {

/// Commits the packs that `fill` writes, and returns them.
std::vector<PackRef> add_copies(ReplayedLog& log, const StoreContext& store,
                                const std::function<void(PackWriter&)>& fill);

}  // namespace tensorcas
