#pragma once

#include "store/geometry/layouts.h"
#include "store/save/draft.h"
#include "tensorcas/store.h"

namespace tensorcas {

/// A save whose arguments are checked and copied. It points at the tensors' memory and at nothing
/// else of its caller's.
class SnapshotWriter {
 public:
  SnapshotWriter(std::shared_ptr<const Repository> repository, const std::string& name,
                 std::span<const TensorToSave> tensors, const SaveOptions& options);

  std::span<const StorageSource> storages() const { return groups_.storages; }
  /// Roughly the memory that this and a map of its chunks take.
  std::uint64_t memory_size() const;

  /// One attempt. With a capture of storages(), it does not touch the tensors.
  SaveResult write(const Hooks& hooks, Capture* capture = nullptr);
  /// The same, for a snapshot that begins with other entries. The draft holds their storages, and
  /// `result` has their sizes.
  SaveResult write_after(Draft& draft, std::vector<Entry> entries,
                         std::vector<StoredTensor> tensors, SaveResult result,
                         Capture* capture = nullptr);

 private:
  void link_to_parent(Draft& draft);

  std::shared_ptr<const Repository> repository_;
  NameRecord record_;
  std::optional<std::string> parent_;
  Reuse reuse_;
  Bytes structure_;
  AliasGroups groups_;
  std::vector<Entry> entries_;
};

}  // namespace tensorcas
