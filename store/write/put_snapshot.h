#pragma once

// This builds the nodes of a snapshot whose storages have been put already: one for each tensor,
// and the root that holds their keys and the structure around them.

#include "store/format/node_kinds.h"
#include "support/large_vector.h"

namespace tensorcas {

/// `objects` is a Transaction or a WriteBatch. It fills in each entry's tensor, and returns the
/// address of the root.
template <class Objects>
Address put_snapshot_nodes(Objects& objects, ByteSpan structure, std::span<Entry> entries,
                           std::span<const StoredTensor> tensors,
                           std::span<const Address> attachments) {
  check_snapshot_size(entries.size(), structure.size());
  std::vector<Node> nodes;
  reserve_large(nodes, tensors.size());
  for (const StoredTensor& tensor : tensors) nodes.push_back(tensor_node(tensor));
  const std::vector<Address> addresses = objects.put_nodes(nodes);
  for (std::size_t i = 0; i < entries.size(); ++i) entries[i].tensor = addresses[i];

  const StorageSource source{{structure.data(), structure.size()}};
  Node root = snapshot_node(objects.put_storages({&source, 1}).front(), entries);
  root.children.insert(root.children.end(), attachments.begin(), attachments.end());
  return objects.put_nodes({&root, 1}).front();
}

}  // namespace tensorcas
