#include <fmt/core.h>
#include <algorithm>

#include "store/async/save_queue.h"
#include "store/format/node_kinds.h"
#include "store/parts/part.h"
#include "store/parts/parts_manifest.h"
#include "store/parts/receipt.h"
#include "store/write/snapshot_writer.h"
#include "support/boxes.h"
#include "support/text.h"

namespace tensorcas {
namespace {

/// The shards of one key.
class ShardedTensor {
 public:
  explicit ShardedTensor(KeyPath key) : key_(std::move(key)) {}

  void add(Receipt::Shard shard, std::size_t part) {
    if (!layout_) {
      layout_ = Layout::contiguous(shard.dtype, shard.shape);
      device_ = std::move(shard.device);
      any_storage_ = shard.storage;
    } else if (shard.dtype != layout_->dtype || shard.shape != layout_->shape) {
      refuse(fmt::format("is {} in one part and {} in another", describe(*layout_),
                         describe(Layout::contiguous(shard.dtype, shard.shape))));
    }
    if (std::ranges::count(shard.box.sizes, 0) == 0)
      shards_.emplace(std::move(shard.box), Source{shard.storage, part});
  }

  Entry entry(std::uint32_t alias_group) const { return {key_, {}, alias_group, device_}; }

  /// A tensor in one piece is stored like any other. For the rest, it appends the node to put,
  /// and tells the manifest which part has each shard.
  StoredTensor assemble(std::vector<Node>& nodes, PartsManifest& manifest) const {
    if (!layout_) refuse("is in no part");
    if (layout_->extent() == 0) return {*layout_, any_storage_};
    ShardedStorage sharded{layout_->dtype.size, layout_->shape};
    for (const auto& [box, source] : shards_) sharded.shards.push_back({box, source.storage});
    if (!sharded.is_tiled()) {
      refuse(fmt::format("has {} shards that overlap or leave gaps in its {}", shards_.size(),
                         describe(*layout_)));
    }
    if (shards_.size() == 1) return {*layout_, shards_.begin()->second.storage};
    const Address address = nodes.emplace_back(sharded_node(sharded)).address();
    for (const auto& [box, source] : shards_)
      manifest.add_shard(address, box, source.storage, source.part);
    return {*layout_, address};
  }

 private:
  struct Source {
    Address storage;
    std::size_t part;
  };

  [[noreturn]] void refuse(const std::string& problem) const {
    throw InvalidArgumentError("nothing was saved, because " + quote(to_string(key_)) + " " +
                               problem +
                               "; check that every process takes part, with its own shards");
  }

  KeyPath key_;
  std::optional<Layout> layout_;
  std::string device_;
  Address any_storage_;
  std::map<Box, Source> shards_;
};

class ShardedTensors {
 public:
  ShardedTensor& operator[](const KeyPath& key) {
    const auto [position, is_new] = positions_.try_emplace(key, in_order_.size());
    return is_new ? in_order_.emplace_back(key) : in_order_[position->second];
  }
  const std::vector<ShardedTensor>& in_order() const { return in_order_; }

 private:
  std::map<KeyPath, std::size_t> positions_;
  std::vector<ShardedTensor> in_order_;
};

}  // namespace

SaveResult join_parts(const std::shared_ptr<const StoreContext>& store, const std::string& name,
                      std::span<const Bytes> receipts, const JoinOptions& options) {
  SnapshotWriter writer(store, name, options.tensors, options.save);
  ShardedTensors sharded;
  for (const KeyPath& key : options.order) sharded[key];
  std::vector<PreparedPacks> prepared;
  std::vector<Address> storages;
  SaveResult sizes;
  PartsManifest manifest(store->wants_manifests());
  for (const Bytes& bytes : receipts) {
    Receipt receipt = Receipt::decode(bytes);
    prepared.push_back(std::move(receipt.prepared));
    manifest.add_part(receipt);
    sizes.new_bytes += receipt.new_bytes;
    sizes.downloaded_bytes += receipt.downloaded_bytes;
    for (Receipt::Shard& shard : receipt.shards) {
      storages.push_back(shard.storage);
      ShardedTensor& tensor = sharded[shard.key];
      tensor.add(std::move(shard), prepared.size() - 1);
    }
  }

  std::vector<Entry> entries;
  std::vector<StoredTensor> tensors;
  std::vector<Node> nodes;
  for (const ShardedTensor& tensor : sharded.in_order()) {
    sizes.logical_bytes += tensors.emplace_back(tensor.assemble(nodes, manifest)).layout.extent();
    entries.push_back(tensor.entry(static_cast<std::uint32_t>(entries.size())));
  }

  SaveQueue::of(*store).wait(options.save.hooks);
  WriteBatch batch(store, options.save.hooks,
                   options.save.verify ? Reuse::kVerified : Reuse::kTrusted, {},
                   WriteBatch::Kind::kPart);
  batch.committer().adopt(prepared, storages);
  manifest.put_into(batch.manifest());
  batch.put_nodes(nodes);
  sizes = writer.write_after(batch, std::move(entries), std::move(tensors), sizes);
  SaveQueue::of(*store).throw_unseen_failure(name);
  return sizes;
}

}  // namespace tensorcas
