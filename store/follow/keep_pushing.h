#pragma once

// Pushes each snapshot as it appears. Store::keep_pushing() says what this promises.

#include "store/context/store_context.h"

namespace tensorcas {

bool keep_pushing(const std::shared_ptr<const StoreContext>& source,
                  const std::shared_ptr<const StoreContext>& target, const PushOptions& options,
                  const WatchOptions& watch, const std::function<void(const PushResult&)>& pushed);

}  // namespace tensorcas
