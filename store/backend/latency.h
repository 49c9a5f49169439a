#pragma once

// Coping with files that are far away, or that other hosts change.

#include <functional>

#include "tensorcas/backend.h"

namespace tensorcas {

/// How many requests are worth making at once, however few cores there are.
inline int request_concurrency(const Backend& backend) { return backend.is_remote() ? 16 : 1; }

/// Calls `request` for each number below `count`, with request_concurrency() calls at once.
void parallel_requests(const Backend& backend, std::size_t count,
                       const std::function<void(std::size_t)>& request);

/// Repeats `look`, with growing pauses, until it returns true or `lag` has passed.
bool eventually(std::chrono::milliseconds lag, const std::function<bool()>& look);

/// For a file that is known to have been created. Null if it is missing even after the lag.
std::unique_ptr<FileReader> open_eventually(Backend& backend, const std::string& name);

}  // namespace tensorcas
