// A family is the chunks that one place of a tensor has held over a series of snapshots. When some
// are pruned, the others may lean on bases that nothing else needs, or be whole for no reason.
// Encoding them again, oldest first, gives what saving only those snapshots would have.
#pragma once

#include "store/gc/selection.h"

namespace tensorcas {

struct Family {
  /// Kept copies of named chunks, oldest first.
  std::vector<const Ledger::Object*> members{};
  /// What only their deltas keep alive.
  std::vector<const Ledger::Object*> dead_bases{};

  std::uint64_t bytes() const;
};

/// Those that might shrink enough to be worth a try, in the order in which they are stored.
std::vector<Family> gapped_families(const Selection& selection);

struct Recoding {
  std::vector<std::pair<PackEntry, Bytes>> copies{};
  /// What is garbage once those are added.
  std::vector<const Ledger::Object*> superseded{};
};

/// Empty unless it saves space.
Recoding recode(const Family& family, const Selection& selection, Crew::Tools& tools);

}  // namespace tensorcas
