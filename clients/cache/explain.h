#pragma once

#include "tensorcas/cache.h"

namespace tensorcas::cache {

/// Cache::explain().
Explanation explain_miss(const Store& store, const Key& key, const std::string& details,
                         std::int64_t at_ns);

}  // namespace tensorcas::cache
