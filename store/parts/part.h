#pragma once

// When many processes save one snapshot, each writes its own shards as a part and commits nothing.
// One of them then joins the parts in a single commit. The methods of Store with these names say
// what each function promises.

#include "store/context/store_context.h"

namespace tensorcas {

Part save_part(const std::shared_ptr<const StoreContext>& store, const std::string& name,
               std::span<const ShardToSave> shards, const SaveOptions& options);
Part stage_part(const std::shared_ptr<const StoreContext>& store, const std::string& name,
                std::span<const ShardToSave> shards, const SaveOptions& options);
SaveResult join_parts(const std::shared_ptr<const StoreContext>& store, const std::string& name,
                      std::span<const Bytes> receipts, const JoinOptions& options);

}  // namespace tensorcas
