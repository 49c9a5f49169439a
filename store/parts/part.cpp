#include <fmt/core.h>
#include <algorithm>

#include "store/async/async_save.h"
#include "store/format/node_format.h"
#include "store/format/node_kinds.h"
#include "store/parts/part.h"
#include "store/parts/receipt.h"
#include "store/write/parent.h"
#include "store/write/write_batch.h"
#include "support/boxes.h"
#include "support/text.h"

namespace tensorcas {
namespace {

void check_shard(const ShardToSave& shard) {
  Layout::contiguous(shard.dtype, shard.shape).extent();
  const bool is_empty = std::ranges::count(shard.box.sizes, 0) != 0;
  if (is_empty ? shard.values.size == 0
               : shard.box.lies_within(shard.shape) &&
                     shard.values.size == volume_of(shard.box) * shard.dtype.size) {
    return;
  }
  throw InvalidArgumentError(fmt::format(
      "a shard of {} must lie within its {}, and have the bytes that its box holds",
      quote(to_string(shard.key)), describe(Layout::contiguous(shard.dtype, shard.shape))));
}

}  // namespace

/// A part whose arguments are checked and copied. Like a SnapshotWriter, it points at the shards'
/// memory and at nothing else of its caller's.
class PartWriter {
 public:
  PartWriter(std::shared_ptr<const StoreContext> store, const std::string& name,
             std::span<const ShardToSave> shards, const SaveOptions& options)
      : store_(std::move(store)),
        name_{kSnapshots, name},
        parent_(options.parent),
        reuse_(options.verify ? Reuse::kVerified : Reuse::kTrusted) {
    store_->check_writable();
    check_name(name_);
    for (const ShardToSave& shard : shards) {
      check_shard(shard);
      const auto& [key, dtype, shape, box, values, device] = shard;
      sources_.push_back({values, dtype});
      receipt_.shards.push_back(
          {key, dtype, shape, box, device.empty() ? values.device.str() : device});
    }
    SaveQueue::of(*store_).check_parent(*store_, options);
  }

  std::span<const StorageSource> storages() const { return sources_; }

  std::uint64_t bytes() const {
    std::uint64_t total = 0;
    for (const StorageSource& source : sources_) total += source.buffer.size;
    return total;
  }

  void write(const Hooks& hooks, StagingQueue* staged = nullptr) {
    WriteBatch batch(store_, hooks, reuse_, staged != nullptr ? staged->marker : nullptr,
                     WriteBatch::Kind::kPart);
    batch.continue_run(name_.text);
    link_to_parent(batch);
    const std::vector<Node> nodes = batch.put_chunks_of(sources_, {.staged = staged});
    const std::vector<Address> storages = batch.put_nodes(nodes);
    auto storage = storages.begin();
    for (std::size_t i = 0; i < sources_.size(); ++i) {
      if (staged == nullptr || staged->keeps(i)) receipt_.shards[i].storage = *storage++;
    }
    receipt_.new_bytes = batch.new_bytes();
    receipt_.downloaded_bytes = batch.downloaded_bytes();
    if (store_->wants_manifests()) put_manifest(batch, nodes, storages);
    batch.committer().flush(/*may_inline=*/false);
    if (hooks.progress) hooks.progress(bytes(), bytes());  // The last chance to cancel.
    receipt_.prepared = batch.committer().hand_over(quote(name_.text));
    marker_ = batch.marker();
  }

  /// Follows write().
  Bytes receipt(const std::vector<bool>& kept) const {
    Receipt receipt{receipt_.prepared, receipt_.new_bytes, receipt_.downloaded_bytes,
                    receipt_.section, receipt_.shared};
    for (std::size_t i = 0; i < kept.size(); ++i) {
      if (kept[i]) receipt.shards.push_back(receipt_.shards[i]);
    }
    return receipt.encode();
  }

 private:
  void put_manifest(WriteBatch& batch, std::span<const Node> nodes,
                    std::span<const Address> storages) {
    AddressSet shared;
    for (const Receipt::Shard& shard : receipt_.shards) {
      if (shard.box.sizes == shard.shape) shared.insert(shard.storage);
    }
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      if (!shared.contains(storages[i])) continue;
      shared.insert(nodes[i].children.begin(), nodes[i].children.end());
      fold(nodes[i],
           [&](const Address& address, const Bytes& /*bytes*/) { shared.insert(address); });
    }
    ManifestSection own;
    receipt_.shared = {};
    for (const ManifestRow& row : batch.manifest().rows())
      (shared.contains(row.address) ? receipt_.shared : own).rows.push_back(row);
    receipt_.section = own.rows.empty() ? ManifestPages() : batch.manifest().put(own);
  }

  /// A shard's parent is the one that had the same key and box.
  void link_to_parent(WriteBatch& batch) {
    std::map<KeyPath, std::map<Box, std::size_t>> ours;
    std::multimap<KeyPath, std::size_t> keys;
    for (std::size_t i = 0; i < sources_.size(); ++i) {
      if (sources_[i].buffer.size < kSmallestDelta) continue;
      const Receipt::Shard& shard = receipt_.shards[i];
      if (!ours.contains(shard.key)) keys.emplace(shard.key, i);
      ours[shard.key].emplace(shard.box, i);
    }
    with_parent(batch, name_, parent_, std::move(keys), [&](auto pairs, Reader& reader) {
      std::vector<ParentTensor> unknown;  // To the parent's manifest.
      std::vector<Address> storages;
      for (const auto& [first, before] : pairs) {
        if (before.layout.dtype != sources_[first].dtype) continue;
        bool knows_all = true;
        for (const auto& [box, shard] : ours[receipt_.shards[first].key]) {
          sources_[shard].parent = batch.finder().find_shard(before.storage, box);
          knows_all = knows_all && sources_[shard].parent;
        }
        if (!knows_all) storages.push_back(unknown.emplace_back(first, before).second.storage);
      }
      const std::vector<Node> nodes = reader.nodes(storages);
      for (std::size_t i = 0; i < unknown.size(); ++i) {
        const auto& [first, before] = unknown[i];
        const auto& by_box = ours[receipt_.shards[first].key];
        for (const auto& [box, storage] : shards_of(before, nodes[i])) {
          if (by_box.contains(box)) sources_[by_box.at(box)].parent = storage;
        }
      }
    });
  }

  static std::vector<ShardedStorage::Shard> shards_of(const StoredTensor& tensor,
                                                      const Node& storage) {
    if (storage.kind == kShardedKind) return parse_sharded(storage).shards;
    return {{Box::whole(tensor.layout.shape), tensor.storage}};
  }

  std::shared_ptr<const StoreContext> store_;
  Name name_;
  std::optional<std::string> parent_;
  Reuse reuse_;
  std::vector<StorageSource> sources_;
  Receipt receipt_;
  std::shared_ptr<Marker> marker_;
};

class Part::Impl {
 public:
  explicit Impl(std::shared_ptr<PartWriter> writer, std::shared_ptr<AsyncSave> async_save = {})
      : writer_(std::move(writer)),
        async_save_(std::move(async_save)),
        kept_(writer_->storages().size(), true) {}

  void keep_only(std::span<const std::size_t> shards) {
    std::vector<bool> kept(kept_.size());
    for (const std::size_t shard : shards) {
      if (shard >= kept_.size() || !kept_[shard]) {
        throw InvalidArgumentError("the part has no shard " + std::to_string(shard));
      }
      kept[shard] = true;
    }
    if (async_save_) async_save_->keep_only(kept);
    kept_ = std::move(kept);
  }

  Bytes receipt(const Hooks& hooks) {
    if (async_save_) {
      const PendingSave pending = async_save_->start();
      pending.wait(hooks);
      pending.get();
      async_save_.reset();
    }
    return writer_->receipt(kept_);
  }

 private:
  std::shared_ptr<PartWriter> writer_;
  std::shared_ptr<AsyncSave> async_save_;
  std::vector<bool> kept_;
};

void Part::keep_only(std::span<const std::size_t> shards) { impl_->keep_only(shards); }

Bytes Part::receipt(const Hooks& hooks) { return impl_->receipt(hooks); }

Part save_part(const std::shared_ptr<const StoreContext>& store, const std::string& name,
               std::span<const ShardToSave> shards, const SaveOptions& options) {
  const auto writer = std::make_shared<PartWriter>(store, name, shards, options);
  SaveQueue::of(*store).wait(options.hooks);
  retry_on_conflict([&] { writer->write(options.hooks); });
  return Part(std::make_shared<Part::Impl>(writer));
}

Part stage_part(const std::shared_ptr<const StoreContext>& store, const std::string& name,
                std::span<const ShardToSave> shards, const SaveOptions& options) {
  if (AsyncSave::is_staging()) return save_part(store, name, shards, options);
  const auto writer = std::make_shared<PartWriter>(store, name, shards, options);
  const auto async_save = std::make_shared<AsyncSave>(store, name, writer->storages(), nullptr,
                                                      [writer](StagingQueue& staged) {
                                                        writer->write({}, &staged);
                                                        return SaveResult{};
                                                      });
  async_save->stage(options, metadata_size(shards.size(), writer->bytes()));
  return Part(std::make_shared<Part::Impl>(writer, async_save));
}

}  // namespace tensorcas
