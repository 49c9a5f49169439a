#pragma once

// This sorts the records of snapshots into checkpoints, and those into runs. Retention, the search
// for the best checkpoint and the report of a run all see the same ones.

#include <map>
#include <set>
#include <span>

#include "tensorcas/objects.h"
#include "tensorcas/runs.h"

namespace tensorcas {

/// One snapshot or a folder of them, which is kept or removed whole.
struct Checkpoint {
  RunPlace place;
  std::vector<const NameRecord*> snapshots{};  ///< Newest first.
  bool is_kept = false;                        ///< For a prune to set.

  /// From the newest snapshot that has the key. NaN if the value is no number.
  std::optional<double> meta(const std::string& key) const;
  std::optional<std::uint64_t> step_in_meta() const;
  /// The names of its snapshots without their numbers, which may hold the step again.
  std::multiset<std::string> members() const;
  /// Its position among the records, which come newest first.
  const NameRecord* age() const;
};

using Run = std::vector<Checkpoint>;  // Newest first.

/// The records are those that the prefix covers, newest first. The result points into them.
std::map<std::string, Run> runs_of(std::span<const NameRecord> records, const std::string& prefix);

}  // namespace tensorcas
