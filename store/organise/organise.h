#pragma once

// These are the jobs that change the names of snapshots, and leave their bytes alone. Each is one
// record in the log. The methods of Store that call them say what each promises.
//
// None needs a marker or a look at any pack. A commit is decided on the state that it applies to,
// and there the source's name still holds every object that the new name is going to need.

#include "store/context/store_context.h"

namespace tensorcas {

using SharedContext = std::shared_ptr<const StoreContext>;

/// These three return the new names, oldest first.
std::vector<std::string> copy_names(const SharedContext& store, const std::string& source,
                                    const std::string& target, const CopyOptions& options);
std::vector<std::string> copy_extract(const SharedContext& store, Extract extract,
                                      const std::string& target, const CopyOptions& options);
std::vector<std::string> rename_names(const SharedContext& store, const std::string& source,
                                      const std::string& target, const CopyOptions& options);

void update_meta_of(const StoreContext& store, const std::string& name, const std::string& changes);

/// These two return the names of the snapshots that they are about.
std::vector<std::string> pin_names(const SharedContext& store, const std::string& name);
std::vector<std::string> unpin_names(const SharedContext& store, const std::string& name);

std::vector<CheckpointInfo> list_checkpoints(const StoreContext& store, const std::string& prefix);
std::optional<std::string> best_checkpoint(const StoreContext& store, const std::string& prefix,
                                           const std::string& key, std::optional<bool> highest);

}  // namespace tensorcas
