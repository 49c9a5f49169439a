#pragma once

// These are the options and results of Store::prune(), which chooses the checkpoints to keep, and
// of Store::gc(), which frees the space of the others.

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensorcas/buffer.h"

namespace tensorcas {

/// Ranks checkpoints by a number in their meta. Those without one are not ranked. If none is, and
/// `keep_last` is off, all stay.
struct KeepBest {
  std::string key{};
  std::uint64_t count = 0;
  /// Whether the highest is best. Unless the key says so, as "val_loss" or "accuracy" do, it must
  /// be set. A tie goes to the later save.
  std::optional<bool> highest{};
};

/// A checkpoint stays if any rule keeps it. A count of 0 turns a rule off; at least one must be on.
struct PruneOptions {
  /// The ones saved last.
  std::uint64_t keep_last = 0;
  /// Those whose step is a multiple of this. The step is the integer "step" in the meta, or else
  /// the one in the name. A checkpoint with neither is kept, and one whose name leaves it in doubt
  /// is an error.
  std::uint64_t keep_every = 0;
  KeepBest keep_best{};
  bool dry_run = false;
};

/// Oldest save first.
struct PruneResult {
  std::vector<std::string> kept{};
  std::vector<std::string> removed{};
};

inline constexpr std::chrono::seconds kDefaultGrace = std::chrono::hours(6);

struct GcOptions {
  /// Change nothing, and estimate the result.
  bool dry_run = false;
  Hooks hooks{};
  /// For a client that tidies up unasked: do nothing unless every name is in a namespace with this
  /// prefix, and leave pending saves and their failures alone.
  std::optional<std::string> only_for{};
  /// How long after its start an operation is taken for dead. gc sees at once that a process on its
  /// own host has died, but not one on another. Any value is safe: a save that was only slow then
  /// writes again or fails.
  std::chrono::seconds grace = kDefaultGrace;
};

struct GcResult {
  std::uint64_t freed_bytes = 0;  ///< Deleted, less written.
  std::uint64_t written_bytes = 0;
  std::uint64_t removed_packs = 0;
  /// Garbage left for a later gc: an operation that began earlier may still need it, or the disk
  /// has no room to repack.
  std::uint64_t deferred_bytes = 0;
  /// Of packs that gc never touches, because their table is damaged or no record explains them.
  /// repair() deals with those.
  std::uint64_t unknown_bytes = 0;
};

}  // namespace tensorcas
