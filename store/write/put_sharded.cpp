// Lets a client make one storage out of shards, without knowing how that node is encoded.

#include "store/format/node_kinds.h"
#include "tensorcas/display.h"

namespace tensorcas {

Address put_sharded(Transaction& transaction, const Layout& layout,
                    std::span<const StoredShard> shards) {
  ShardedStorage sharded{layout.dtype.size, layout.shape};
  for (const auto& [box, storage] : shards) sharded.shards.push_back({box, storage});
  if (!sharded.is_tiled()) {
    throw InvalidArgumentError("the shards of a " + describe(layout) +
                               " overlap or leave gaps; give each element once");
  }
  return transaction.put_node(sharded_node(sharded));
}

}  // namespace tensorcas
