#pragma once

// A repair uses this to get from another store, such as a backup, the objects that its own has
// lost.

#include <set>

#include "store/context/store_context.h"
#include "store/log/replayed_log.h"

namespace tensorcas {

class LostObjectFetcher {
 public:
  LostObjectFetcher(const StoreContext& store, ReplayedLog& log, const StoreContext& other,
                    bool dry_run)
      : store_(store), log_(log), other_(other), dry_run_(dry_run) {}

  /// Copies those that the other store has and that were not tried before, and returns their
  /// number. A node that comes back may have children that are lost too, so the caller looks again.
  std::size_t fetch(const std::set<Address>& lost, const Hooks& hooks);

 private:
  const StoreContext& store_;
  ReplayedLog& log_;
  const StoreContext& other_;
  bool dry_run_;
  std::set<Address> tried_;
};

}  // namespace tensorcas
