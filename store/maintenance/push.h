#pragma once

// Which snapshots a push covers. push_names() in maintenance.h sends them.

#include "store/context/store_context.h"

namespace tensorcas {

/// The records that the prefix and the names in `options` select, oldest first.
std::vector<NameRecord> records_to_push(const std::shared_ptr<const StoreContext>& store,
                                        const PushOptions& options);

}  // namespace tensorcas
