#pragma once

// A save begins here. A SnapshotWriter checks the arguments, finds the tensors that share memory,
// and pairs each with its like in the parent snapshot. Then it puts their storages and nodes into a
// WriteBatch, and commits that.

#include "store/write/alias_groups.h"
#include "store/write/write_batch.h"
#include "tensorcas/store.h"

namespace tensorcas {

class SnapshotWriter {
 public:
  SnapshotWriter(std::shared_ptr<const StoreContext> store, const std::string& name,
                 std::span<const TensorToSave> tensors, const SaveOptions& options);

  std::span<const StorageSource> storages() const { return groups_.storages; }
  const GapMasks& masks() const { return groups_.masks; }
  /// Roughly the memory that this and a map of its chunks take.
  std::uint64_t memory_size() const;

  /// Makes one attempt at the save. Given a staged copy of storages(), it touches no tensor.
  SaveResult write(const Hooks& hooks, StagingQueue* staged = nullptr);
  /// The same, for a snapshot that begins with other entries. The batch holds their storages, and
  /// `result` has their sizes.
  SaveResult write_after(WriteBatch& batch, std::vector<Entry> entries,
                         std::vector<StoredTensor> tensors, SaveResult result,
                         StagingQueue* staged = nullptr);

 private:
  void link_to_parent(WriteBatch& batch);

  std::shared_ptr<const StoreContext> store_;
  NameRecord record_;
  std::optional<std::string> parent_;
  Reuse reuse_;
  Bytes structure_;
  AliasGroups groups_;  // Its layouts have moved to tensors_.
  // Each attempt fills in their addresses.
  std::vector<Entry> entries_;
  std::vector<StoredTensor> tensors_;
};

}  // namespace tensorcas
