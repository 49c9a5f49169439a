#include "store/snapshot_writer.h"

#include <algorithm>
#include <map>

#include "store/draft.h"
#include "store/meta.h"
#include "store/node_kinds.h"

namespace tensorcas {

SnapshotWriter::SnapshotWriter(std::shared_ptr<const Repository> repository,
                               const std::string& name, std::span<const TensorToSave> tensors,
                               const SaveOptions& options)
    : repository_(std::move(repository)),
      record_{.name = {kSnapshots, name}, .meta = options.meta},
      parent_(options.parent),
      reuse_(options.verify ? Reuse::kVerified : Reuse::kTrusted) {
  repository_->check_writable();
  check_name(record_.name);
  check_meta(record_.meta);
  check_snapshot_size(tensors.size(), options.structure.size());
  structure_.assign(options.structure.begin(), options.structure.end());
  groups_ = find_alias_groups(tensors);
  for (const StorageSource& source : groups_.storages) record_.logical_bytes += source.buffer.size;
  entries_.reserve(tensors.size());
  for (const auto& [key, tensor, device] : tensors) {
    entries_.push_back({key,
                        {},
                        groups_.group_of[entries_.size()],
                        device.empty() ? tensor.storage.device.str() : device});
  }
}

std::uint64_t SnapshotWriter::memory_size() const {
  return structure_.size() + 1024 * (entries_.size() + 4) +
         192 * chunk_count(record_.logical_bytes);
}

SaveResult SnapshotWriter::write(const Hooks& hooks, Capture* capture) {
  Draft draft(repository_, hooks, reuse_, capture != nullptr ? capture->marker : nullptr);
  link_to_parent();
  const std::vector<Address> storages = capture != nullptr
                                            ? draft.put_storages(groups_.storages, *capture)
                                            : draft.put_storages(groups_.storages);
  const std::uint64_t new_bytes = draft.new_bytes();

  std::vector<StoredTensor> tensors;
  tensors.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    tensors.push_back({groups_.layouts[tensors.size()], storages[entry.alias_group]});
  }
  record_.address = put_snapshot_nodes(draft, structure_, entries_, tensors, {});
  return {record_.address, record_.logical_bytes, new_bytes, draft.commit(record_).stored_bytes};
}

std::optional<NameRecord> SnapshotWriter::find_parent() const {
  return Catalog(*repository_).query([&](Index& index) {
    return parent_ ? index.names().find({kSnapshots, *parent_})
                   : index.names().latest_beside(record_.name);
  });
}

/// Pairs tensors by key, and those with equal keys in order. A parent only saves space, so one that
/// is damaged or has just been removed is no error.
void SnapshotWriter::link_to_parent() {
  if (parent_ == "" || repository_->options.compression == Compression::kNone) return;
  std::multimap<KeyPath, std::size_t> unpaired;
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    if (groups_.storages[entries_[i].alias_group].buffer.size >= kSmallestDelta) {
      unpaired.emplace(entries_[i].key, i);
    }
  }
  const auto record = unpaired.empty() ? std::nullopt : find_parent();
  if (!record) return;
  unless_unreadable([&] {
    Snapshot parent(Reader(repository_, {}), *record);
    std::vector<std::size_t> ours;
    std::vector<std::size_t> theirs;
    for (std::size_t i = 0; i < parent.entries().size(); ++i) {
      const auto match = unpaired.lower_bound(parent.entries()[i].key);
      if (match == unpaired.end() || match->first != parent.entries()[i].key) continue;
      ours.push_back(unpaired.extract(match).mapped());
      theirs.push_back(i);
    }
    const std::vector<StoredTensor> before = parent.tensors(theirs);
    for (std::size_t i = 0; i < ours.size(); ++i) {
      if (before[i].layout.dtype != groups_.layouts[ours[i]].dtype) continue;
      groups_.storages[entries_[ours[i]].alias_group].parent = before[i].storage;
    }
    return true;
  });
}

}  // namespace tensorcas
