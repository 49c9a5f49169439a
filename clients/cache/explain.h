#pragma once

// Implements Cache::explain(). It finds the earlier entry whose context and details are closest to
// those of a lookup that missed, and lists the lines that differ. It changes nothing in the store.

#include "tensorcas/cache.h"

namespace tensorcas::cache {

Explanation explain_miss(const Store& store, const Key& key, const std::string& details,
                         std::int64_t at_ns);

}  // namespace tensorcas::cache
