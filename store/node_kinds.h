#pragma once

// The three kinds of node that the store defines. Each parser throws CorruptError.

#include <span>
#include <vector>

#include "tensorcas/node.h"
#include "tensorcas/snapshot.h"

namespace tensorcas {

struct StoredStorage {
  std::uint64_t size = 0;
  std::vector<Address> chunks{};
};

struct StoredSnapshot {
  Address structure{};
  std::vector<Entry> entries{};
};

Node storage_node(std::uint64_t size, std::span<const Address> chunks);
StoredStorage parse_storage(Node node);

Node tensor_node(const StoredTensor& tensor);
StoredTensor parse_tensor(const Node& node);

Node snapshot_node(const Address& structure, std::span<const Entry> entries);
StoredSnapshot parse_snapshot(const Node& node);

}  // namespace tensorcas
