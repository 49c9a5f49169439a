#pragma once

// These are the jobs that keep a store small, healthy and backed up. Each is safe beside any other
// use of the store, and safe to interrupt. The methods of Store that call them say what each
// promises.
//
// docs/protocol.md explains how gc and a save can work at once without a lock.

#include <map>

#include "store/context/store_context.h"

namespace tensorcas {

/// These two only forget names. The bytes stay until gc.
void remove_name(const StoreContext& store, const Name& name);
PruneResult prune_runs(const StoreContext& store, const std::string& prefix,
                       const PruneOptions& options);

GcResult collect_garbage(const StoreContext& store, const GcOptions& options);
std::map<std::string, std::uint64_t> count_exclusive_bytes(const StoreContext& store,
                                                           const Hooks& hooks);

CheckResult check_store(const StoreContext& store, const CheckOptions& options);
/// `other` stands behind options.from.
RepairResult repair_store(const StoreContext& store, const RepairOptions& options,
                          const StoreContext* other);

PushResult push_names(const std::shared_ptr<const StoreContext>& source,
                      const std::shared_ptr<const StoreContext>& target,
                      const PushOptions& options);

}  // namespace tensorcas
