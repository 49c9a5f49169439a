#pragma once

// The file 'config' marks a folder as a store, and gives the version of its format. These functions
// create it, check it and mend it.

#include "tensorcas/backend.h"

namespace tensorcas {

inline constexpr int kFormatVersion = 2;

struct Config {
  /// If the file is damaged this is 1, which is always safe to go by.
  int version = 1;
  /// The random id of a remote store, whose URL may mean another store on another server or in
  /// another process. Otherwise it is empty.
  std::string id{};
};

/// Checks that the backend holds a store that this version can read. Only if it holds nothing at
/// all, and `create` is set, does it write: it then makes it a store.
Config open_or_create(Backend& backend, bool create);

/// Whether the file 'config' is missing or damaged. A store that has a log opens all the same.
bool config_needs_repair(Backend& backend);
void rewrite_config(Backend& backend, int version);
/// For a store whose log has a fence. It changes nothing if the file says version 2 already.
void upgrade_config(Backend& backend);

/// Whether something deletes this store's files by age. The two canary files show that: no save
/// refreshes them, and nothing in the store deletes them.
bool is_purged(Backend& backend);

}  // namespace tensorcas
