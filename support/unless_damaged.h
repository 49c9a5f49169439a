#pragma once

// These helpers are for a caller that has another way to get what it needs, such as a second copy.
// They turn damage into an empty result, and let every other failure through.

#include <cerrno>
#include <optional>

#include "tensorcas/error.h"

namespace tensorcas {

/// Returns the attempt's result, or nothing if it met damage.
template <class Attempt>
auto unless_damaged(const Attempt& attempt) -> std::optional<decltype(attempt())> {
  try {
    return attempt();
  } catch (const CorruptError&) {
    return std::nullopt;
  }
}

/// The same, but a failing disk gives nothing too. A store that cannot be reached still throws.
template <class Attempt>
auto unless_unreadable(const Attempt& attempt) -> std::optional<decltype(attempt())> {
  try {
    return unless_damaged(attempt);
  } catch (const IoError& error) {
    if (error.code() == ETIMEDOUT) throw;
    return std::nullopt;
  }
}

}  // namespace tensorcas
