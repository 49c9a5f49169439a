#pragma once

// DeltaHints remember, for one storage of a save, which stored chunks its own probably resemble,
// and whether deltas against those have been paying off.

#include <atomic>

#include "store/write/object_encoder.h"

namespace tensorcas {

/// Many threads may use it at once.
class DeltaHints {
 public:
  /// The chunks of the same storage in the parent snapshot.
  std::vector<Address> parents;

  /// The chunk to try a delta against, or null. A try costs a read, so while tries in this storage
  /// fail, they get rarer, unless a GPU has found the chunk to be `related` to its last version.
  const Address* next_try(std::size_t position, std::size_t size, bool related) {
    const bool is_possible = position < parents.size() && size >= kSmallestDelta;
    return is_possible && (related || skips_.fetch_sub(1) <= 0) ? &parents[position] : nullptr;
  }

  void record_try(bool has_paid) {
    constexpr int kMostDoublings = 5;
    const int failures = has_paid ? failures_ = 0 : ++failures_;
    skips_ = (1 << std::min(failures, kMostDoublings)) - 2;
  }

 private:
  std::atomic<int> failures_ = 0;
  std::atomic<int> skips_ = 0;
};

}  // namespace tensorcas
