#include "store/write/snapshot_writer.h"

#include <algorithm>
#include <map>

#include "store/format/meta.h"
#include "store/write/parent.h"
#include "store/write/put_snapshot.h"
#include "support/large_vector.h"

namespace tensorcas {

SnapshotWriter::SnapshotWriter(std::shared_ptr<const StoreContext> store, const std::string& name,
                               std::span<const TensorToSave> tensors, const SaveOptions& options)
    : store_(std::move(store)),
      record_{.name = {kSnapshots, name}, .meta = options.meta},
      parent_(options.parent),
      reuse_(options.verify ? Reuse::kVerified : Reuse::kTrusted) {
  store_->check_writable();
  check_name(record_.name);
  check_meta(record_.meta);
  check_snapshot_size(tensors.size(), options.structure.size());
  structure_.assign(options.structure.begin(), options.structure.end());
  groups_ = find_alias_groups(tensors, options.hooks);
  for (const StorageSource& source : groups_.storages) record_.logical_bytes += source.buffer.size;
  reserve_large(entries_, tensors.size());
  reserve_large(tensors_, tensors.size());
  for (Layout& layout : std::exchange(groups_.layouts, {})) tensors_.push_back({std::move(layout)});
  for (const auto& [key, tensor, device] : tensors) {
    entries_.push_back({key,
                        {},
                        groups_.group_of[entries_.size()],
                        device.empty() ? tensor.storage.device.str() : device});
  }
}

std::uint64_t SnapshotWriter::memory_size() const {
  return structure_.size() + metadata_size(entries_.size(), record_.logical_bytes);
}

SaveResult SnapshotWriter::write(const Hooks& hooks, StagingQueue* staged) {
  const bool is_quick = staged == nullptr && store_->takes_inline_packs() &&
                        record_.logical_bytes <= 4 * kLargestInlinePack;
  WriteBatch batch(store_, hooks, reuse_, staged != nullptr ? staged->marker : nullptr,
                   is_quick ? WriteBatch::Kind::kQuick : WriteBatch::Kind::kAny);
  batch.log().expect_no_other_commit();
  return write_after(batch, {}, {}, {}, staged);
}

SaveResult SnapshotWriter::write_after(WriteBatch& batch, std::vector<Entry> entries,
                                       std::vector<StoredTensor> tensors, SaveResult result,
                                       StagingQueue* staged) {
  batch.continue_run(record_.name.text);
  link_to_parent(batch);
  const std::vector<Address> storages =
      batch.put_storages(groups_.storages, {.masks = &groups_.masks, .staged = staged});
  result.new_bytes += batch.new_bytes();
  result.downloaded_bytes += batch.downloaded_bytes();

  for (std::size_t i = 0; i < entries_.size(); ++i)
    tensors_[i].storage = storages[entries_[i].alias_group];
  const auto first_group = static_cast<std::uint32_t>(entries.size());
  const bool follows_others = first_group > 0;
  if (follows_others) {
    for (const Entry& entry : entries_) entries.emplace_back(entry).alias_group += first_group;
    tensors.insert(tensors.end(), tensors_.begin(), tensors_.end());
  }
  const std::span<Entry> all_entries = follows_others ? entries : entries_;
  NameRecord record = record_;
  result.address = record.address =
      put_snapshot_nodes(batch, structure_, all_entries, follows_others ? tensors : tensors_, {});
  result.logical_bytes = record.logical_bytes += result.logical_bytes;
  result.stored_bytes = batch.commit(std::move(record), all_entries).stored_bytes;
  return result;
}

void SnapshotWriter::link_to_parent(WriteBatch& batch) {
  std::multimap<KeyPath, std::size_t> keys;
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    if (groups_.storages[entries_[i].alias_group].buffer.size >= kSmallestDelta) {
      keys.emplace(entries_[i].key, i);
    }
  }
  with_parent(batch, record_.name, parent_, std::move(keys), [&](auto pairs, Reader& /*reader*/) {
    for (const auto& [entry, before] : pairs) {
      if (before.layout.dtype != tensors_[entry].layout.dtype) continue;
      groups_.storages[entries_[entry].alias_group].parent = before.storage;
    }
  });
}

}  // namespace tensorcas
