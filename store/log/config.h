#pragma once

// The file 'config' marks a folder as a store, and gives the version of its format. These functions
// create it, check it and mend it.

#include "tensorcas/backend.h"

namespace tensorcas {

inline constexpr int kFormatVersion = 1;

/// Checks that the backend holds a store that this version can read. Only if it holds nothing at
/// all, and `create` is set, does it write: it then makes it a store.
///
/// Returns the random id of a remote store, whose URL may mean another store on another server or
/// in another process. Otherwise it is empty.
std::string open_or_create(Backend& backend, bool create);

/// Whether the file 'config' is missing or damaged. A store that has a log opens all the same.
bool config_needs_repair(Backend& backend);
void rewrite_config(Backend& backend);

}  // namespace tensorcas
