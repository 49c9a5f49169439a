#pragma once

// This pairs the fingerprints of two runs by their names, and puts the pairs in the order of steps.

#include "tensorcas/diverge.h"

namespace tensorcas::capture {

/// One rank's fingerprints of one step, in the two runs.
struct FingerprintPair {
  std::string step{};
  std::optional<std::uint64_t> rank{};
  std::array<Address, 2> nodes{};
};

struct PairedRuns {
  std::vector<FingerprintPair> pairs{};  ///< The ranks of a step are neighbours.
  std::array<std::size_t, 2> unpaired{};
};

/// Throws NotFoundError if there is no pair.
PairedRuns pair_fingerprints(const RunInStore& first, const RunInStore& second);

}  // namespace tensorcas::capture
