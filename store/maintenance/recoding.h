// A history is the chunks that one place of a tensor has held over a series of snapshots. When some
// are pruned, the others may lean on bases that nothing else needs, or be whole for no reason.
// Encoding them again, oldest first, gives what saving only those snapshots would have.
#pragma once

#include "store/maintenance/gc_plan.h"

namespace tensorcas {

struct ChunkHistory {
  /// Kept copies of named chunks, oldest first.
  std::vector<const StoredCopy*> members{};
  /// What only their deltas keep alive.
  std::vector<const StoredCopy*> dead_bases{};

  std::uint64_t bytes() const;
};

/// Those that might shrink enough to be worth a try, in the order in which they are stored.
std::vector<ChunkHistory> histories_to_recode(const GcPlan& plan);

struct Recoding {
  std::vector<std::pair<PackEntry, Bytes>> copies{};
  /// What is garbage once those are added.
  std::vector<const StoredCopy*> superseded{};
};

/// Empty unless it saves space.
Recoding recode(const ChunkHistory& history, const GcPlan& plan, ThreadPool::Worker& worker);

}  // namespace tensorcas
