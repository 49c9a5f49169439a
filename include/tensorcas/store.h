#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorcas/backend.h"
#include "tensorcas/error.h"
#include "tensorcas/objects.h"
#include "tensorcas/snapshot.h"
#include "tensorcas/tensor.h"

namespace tensorcas {

/// The namespace of snapshots' names.
inline constexpr const char* kSnapshots = "snapshots";

enum class Compression { kAuto, kNone };

struct StoreOptions {
  /// Write nothing into the store's folder. The store must exist.
  bool readonly = false;
  /// Create the store if its folder is missing or empty.
  bool create = true;
  Compression compression = Compression::kAuto;
  /// Threads that hash, encode and decode; 0 means one for each usable core, at most 16.
  int threads = 0;
  /// Limits on staging memory in bytes, on the host and on each GPU; 0 picks the default.
  std::uint64_t host_budget = 0;
  std::uint64_t device_budget = 0;
};

struct TensorToSave {
  KeyPath key{};
  ConstTensor tensor{};
  /// The device to record, if it is not the one that holds the bytes now.
  std::string device{};
};

struct SaveOptions {
  /// A JSON object of at most 64 KiB.
  std::string meta = "{}";
  /// What surrounds the tensors. Python stores a pickle here; C++ callers can leave it empty.
  ByteSpan structure{};
  Hooks hooks{};
};

struct SaveResult {
  Address address{};
  std::uint64_t logical_bytes = 0;  ///< Of all tensors, counting shared memory once.
  std::uint64_t new_bytes = 0;      ///< The part of those that the store did not have.
  std::uint64_t stored_bytes = 0;   ///< Written to packs, after encoding, with metadata.
};

struct LoadOptions {
  /// Load only entries at or below these paths. Empty means all.
  std::vector<KeyPath> keys{};
  Device device{};
  Stream stream{};
  Hooks hooks{};
};

struct LoadedTensor {
  KeyPath key{};
  MutableTensor tensor{};
  std::shared_ptr<void> memory{};  ///< Owns tensor.storage.
};

struct TensorToFill {
  KeyPath key{};
  MutableTensor tensor{};
};

struct SnapshotInfo {
  NameRecord record{};
  std::vector<Entry> entries{};
  std::vector<StoredTensor> tensors{};  ///< One for each entry.
};

struct StoreStats {
  std::uint64_t snapshots = 0;
  std::uint64_t logical_bytes = 0;  ///< The sum over all snapshots.
  std::uint64_t unique_bytes = 0;   ///< Of distinct chunks, before encoding.
  std::uint64_t stored_bytes = 0;   ///< Of all packs.
  std::uint64_t chunks = 0;
  std::uint64_t packs = 0;
};

/// A handle on a store. It is cheap to copy, holds no open file between calls, and may be used
/// from any number of threads and processes, and after fork().
class Store {
 public:
  /// Throws FormatError, and changes nothing, if the folder holds something else or a newer format.
  explicit Store(const std::string& folder, const StoreOptions& options = {});
  explicit Store(std::shared_ptr<Backend> backend, const StoreOptions& options = {});

  /// When this returns, the snapshot survives power loss; until then the name is as it was.
  /// Tensors that have one storage, or whose bytes overlap, share memory again after a load.
  SaveResult save(const std::string& name, std::span<const TensorToSave> tensors,
                  const SaveOptions& options = {}) const;

  /// Loads into new memory on `options.device`, in the order of saving.
  std::vector<LoadedTensor> load(const std::string& name, const LoadOptions& options = {}) const;

  /// Checks every key, dtype and shape, then overwrites the tensors. The snapshot may hold more.
  /// A tensor on a GPU must be dense and have the strides that were saved.
  void load_into(const std::string& name, std::span<const TensorToFill> tensors,
                 const Hooks& hooks = {}) const;

  /// Oldest save first.
  std::vector<NameRecord> list(const std::string& prefix = "",
                               const std::string& space = kSnapshots) const;
  std::vector<std::string> names(const std::string& prefix = "") const;
  /// The name with this prefix that was saved last.
  std::optional<std::string> latest(const std::string& prefix = "") const;
  bool contains(const std::string& name, const std::string& space = kSnapshots) const;
  SnapshotInfo info(const std::string& name) const;
  StoreStats stats() const;
  std::string location() const;

  /// Forgets the name. Its bytes stay in the packs.
  void remove(const std::string& name, const std::string& space = kSnapshots) const;

  Snapshot open(const std::string& name, const Hooks& hooks = {}) const;
  Transaction begin(const Hooks& hooks = {}) const { return {repository_, hooks}; }
  Reader reader(const Hooks& hooks = {}) const { return {repository_, hooks}; }

 private:
  std::shared_ptr<const Repository> repository_;
};

}  // namespace tensorcas
