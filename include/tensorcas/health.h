#pragma once

// These are the options and results of Store::check(), which looks for damage, and of
// Store::repair(), which mends it.

#include <cstdint>
#include <string>
#include <vector>

#include "tensorcas/objects.h"

namespace tensorcas {

class Store;

struct CheckOptions {
  /// Read every stored byte and recompute every address. Otherwise it reads the log, the packs'
  /// tables, the nodes, and all of the packs in which damage is known.
  bool deep = false;
  Hooks hooks{};
};

struct Damage {
  std::string file{};  ///< Within the store.
  std::string problem{};
  /// The log said so before this check, so no save has counted on it since then.
  bool was_known = false;
};

/// A name that cannot be loaded whole.
struct Hurt {
  Name name{};
  /// Whether even its list of tensors is lost. The rest is then not set, as for other namespaces.
  bool is_lost = false;
  std::vector<KeyPath> tensors{};
  bool structure = false;  ///< What surrounds the tensors.
  bool files = false;      ///< What an import needs to give its files back.
};

struct CheckResult {
  /// No name is hurt, and there is no damage but what was known.
  bool ok = true;
  std::vector<Damage> damage{};
  /// Oldest save first.
  std::vector<Hurt> hurt{};
  /// What to do next, with the command. Empty if there is nothing to do.
  std::string advice{};
  std::uint64_t names = 0;
  std::uint64_t read_bytes = 0;
};

struct RepairOptions {
  /// Change nothing, and say what would be done.
  bool dry_run = false;
  Hooks hooks{};
  /// Another store, such as a pushed copy, from which to fetch what this one has lost.
  const Store* from = nullptr;
};

struct RepairResult {
  /// For people: "write config anew".
  std::vector<std::string> actions{};
  /// Snapshots whose names were lost with the log, and are now "lost+found/...".
  std::vector<std::string> found{};
  /// A deep check of the store as it is left.
  CheckResult check{};
};

}  // namespace tensorcas
