#include "store/config.h"
#include "store/layouts.h"
#include "store/log.h"
#include "store/node_kinds.h"
#include "tensorcas/store.h"

namespace tensorcas {
namespace {

std::vector<Entry> put_tensors(Transaction& transaction, std::span<const TensorToSave> tensors,
                               const AliasGroups& groups) {
  const std::vector<Address> storages = transaction.put_storages(groups.storages);
  std::vector<Node> nodes;
  nodes.reserve(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    nodes.push_back(tensor_node({groups.layouts[i], storages[groups.group_of[i]]}));
  }
  const std::vector<Address> addresses = transaction.put_nodes(nodes);

  std::vector<Entry> entries;
  entries.reserve(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const auto& [key, tensor, device] = tensors[i];
    entries.push_back({key, addresses[i], groups.group_of[i],
                       device.empty() ? tensor.storage.device.str() : device});
  }
  return entries;
}

SaveResult save_once(Transaction transaction, const Name& name,
                     std::span<const TensorToSave> tensors, const AliasGroups& groups,
                     const SaveOptions& options) {
  SaveResult result;
  for (const StorageSource& source : groups.storages) result.logical_bytes += source.buffer.size;

  StoredSnapshot snapshot{.entries = put_tensors(transaction, tensors, groups)};
  result.new_bytes = transaction.new_bytes();
  const StorageSource structure{{options.structure.data(), options.structure.size()}};
  snapshot.structure = transaction.put_storages({&structure, 1}).front();
  result.address = transaction.put_node(snapshot_node(snapshot));

  result.stored_bytes = transaction
                            .commit({.name = name,
                                     .address = result.address,
                                     .logical_bytes = result.logical_bytes,
                                     .meta = options.meta})
                            .stored_bytes;
  return result;
}

}  // namespace

SaveResult Store::save(const std::string& name, std::span<const TensorToSave> tensors,
                       const SaveOptions& options) const {
  constexpr int kAttempts = 3;
  const Name full_name{kSnapshots, name};
  check_name(full_name);
  check_meta(options.meta);
  const AliasGroups groups = find_alias_groups(tensors);
  for (int attempt = 1;; ++attempt) {
    try {
      return save_once(begin(options.hooks), full_name, tensors, groups, options);
    } catch (const ConflictError&) {
      if (attempt == kAttempts) throw;
    }
  }
}

}  // namespace tensorcas
