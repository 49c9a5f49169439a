#pragma once

// Finds the files behind a name. An imported folder is spread over several snapshots, and a plain
// file or a sub-folder has none of its own. A name such as "runs/logs" reaches it all the same.

#include "clients/files/recipe.h"

namespace tensorcas::files {

struct Imported {
  Snapshot snapshot;  ///< The one that holds the recipe's files.
  Recipe recipe;      ///< As if the name had been imported alone.
};

/// Nothing if the name is of a snapshot that was not imported, or of nothing in any import.
std::optional<Imported> open_imported(const Store& store, const std::string& name);

}  // namespace tensorcas::files
