#pragma once

// The kinds of node that the store defines. Each parser throws CorruptError.

#include <span>
#include <vector>

#include "support/wire.h"
#include "tensorcas/node.h"
#include "tensorcas/snapshot.h"

namespace tensorcas {

inline constexpr const char* kSnapshotKind = "snapshot";
inline constexpr const char* kStorageKind = "storage";
inline constexpr const char* kShardedKind = "sharded";

struct StoredStorage {
  std::uint64_t size = 0;
  std::vector<Address> chunks{};
};

/// Stands for the storage of a row-major tensor, and is made of the storages of its blocks.
struct ShardedStorage {
  struct Shard {
    Box box{};
    Address storage{};
  };

  std::uint32_t element_size = 1;
  std::vector<std::int64_t> shape{};
  std::vector<Shard> shards{};

  /// Whether the shards lie within the shape, are not empty, and hold each element once.
  bool is_tiled() const;
};

struct StoredSnapshot {
  Address structure{};
  std::vector<Entry> entries{};
  std::vector<Address> attachments{};
};

void put_key(WireWriter& out, const KeyPath& key);
KeyPath get_key(WireReader& in);

Node storage_node(std::uint64_t size, std::span<const Address> chunks);
/// One for each buffer. `chunks` has the addresses of all their chunks, buffer after buffer.
std::vector<Node> storage_nodes(std::span<const ConstBuffer> buffers,
                                std::span<const Address> chunks);
StoredStorage parse_storage(Node node);

Node sharded_node(const ShardedStorage& storage);
ShardedStorage parse_sharded(const Node& node);

Node tensor_node(const StoredTensor& tensor);
StoredTensor parse_tensor(const Node& node);

Node snapshot_node(const Address& structure, std::span<const Entry> entries);
StoredSnapshot parse_snapshot(const Node& node);

/// Throws LimitError if a snapshot may not be this large.
void check_snapshot_size(std::uint64_t tensors, std::uint64_t structure_bytes);

}  // namespace tensorcas
