#pragma once

// Start here. A Store saves sets of tensors under names, stores each piece of their data once, and
// loads them back bit for bit. docs/cpp.md has a complete example.

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorcas/backend.h"
#include "tensorcas/error.h"
#include "tensorcas/health.h"
#include "tensorcas/objects.h"
#include "tensorcas/organise.h"
#include "tensorcas/parts.h"
#include "tensorcas/pending_save.h"
#include "tensorcas/retention.h"
#include "tensorcas/runs.h"
#include "tensorcas/snapshot.h"
#include "tensorcas/tensor.h"

namespace tensorcas {

class Follower;

/// The namespace of snapshots' names.
inline constexpr const char* kSnapshots = "snapshots";
/// The namespace of pins. Store::list() shows there the names of the snapshots that are pinned.
inline constexpr const char* kPins = "pins";

enum class Compression { kAuto, kNone };

struct StoreOptions {
  /// Write nothing into the store's folder. The store must exist.
  bool readonly = false;
  /// Create the store if its folder is missing or empty.
  bool create = true;
  Compression compression = Compression::kAuto;
  /// Threads that hash, encode and decode; 0 means one for each usable core, at most 16, and 16
  /// for a remote store.
  int threads = 0;
  /// The most bytes that pending saves may stage on the host. 0 means this process's share of a
  /// quarter of the memory that is available.
  std::uint64_t host_budget = 0;
  /// The most bytes that a save may borrow on each GPU, for the bases of deltas and so that its
  /// caller's stream need not wait for the bus. 0 means up to half of what is free.
  std::uint64_t device_budget = 0;
  /// A folder on a local disk to keep the index in. Several stores may share it. By default it is
  /// $TENSORCAS_INDEX_DIR, or else the store itself if that is local, or else the user's cache.
  std::string index_dir{};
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
  /// The snapshot to encode deltas against; "" for none. By default it is Store::parent_for() the
  /// name. Removing a parent never harms its children.
  std::optional<std::string> parent{};
  Hooks hooks{};
  /// Read what the store has already, and write it again if it is damaged. Otherwise that is done
  /// only where damage is known.
  bool verify = false;
};

struct JoinOptions {
  SaveOptions save{};
  /// The keys of the first entries. The parts' others follow as they come.
  std::vector<KeyPath> order{};
  /// The last entries, from this process's memory.
  std::vector<TensorToSave> tensors{};
};

struct LoadOptions {
  /// Load only entries at or below these paths. Empty means all.
  std::vector<KeyPath> keys{};
  Device device{};
  Stream stream{};
  Hooks hooks{};
  /// Leave damaged tensors out instead of throwing. This reads the snapshot twice.
  bool skip_damaged = false;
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

struct PushOptions {
  /// Only names that this covers. "runs/" also takes "runs", if an import made that.
  std::string prefix{};
  /// Replace what the target has under the same name. Otherwise that is an error.
  bool overwrite = false;
  /// Read what the target has already, and send it again if it is damaged.
  bool verify = false;
  std::string space = kSnapshots;
  Hooks hooks{};
  /// Of those that the prefix covers, only these. Empty means all.
  std::vector<std::string> names{};
};

/// For the calls that wait for a store to change.
struct WatchOptions {
  /// The pause between two polls. 0 means 20 ms on a local disk, and 250 ms elsewhere.
  std::chrono::milliseconds interval{};
  /// Is asked between polls, and at least ten times a second while it waits.
  std::function<bool()> should_stop{};
  /// Gets a message for the user about trouble that does not end the call, such as an outage.
  std::function<void(const std::string&)> warn{};
};

struct PushResult {
  std::vector<std::string> names{};  ///< Those that were sent or verified, oldest first.
  std::uint64_t sent_bytes = 0;
};

struct StoreStats {
  std::uint64_t snapshots = 0;
  std::uint64_t logical_bytes = 0;  ///< The sum over all snapshots.
  std::uint64_t unique_bytes = 0;   ///< Of distinct chunks, before encoding.
  std::uint64_t stored_bytes = 0;   ///< Of all packs.
  std::uint64_t chunks = 0;
  std::uint64_t packs = 0;
  /// All that the store's folder takes, as `du` counts it: the packs, the log, the index and what
  /// crashes have left. At a URL these two count the packs alone.
  std::uint64_t disk_bytes = 0;
  std::uint64_t files = 0;
};

/// Whether it starts like "s3://", and so is not taken for a path.
bool is_url(std::string_view location);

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

  /// Returns once the tensors may be changed or freed, which on a GPU means by later work on their
  /// stream. It waits while the staging budgets are used up. A process's saves to one store commit
  /// in the order of their calls, and finish before it exits.
  ///
  /// The hooks run only during the call. Unless they free in stream order, memory from
  /// `hooks.allocate` is released later, on another thread, when no stream uses it any more.
  PendingSave save_async(const std::string& name, std::span<const TensorToSave> tensors,
                         const SaveOptions& options = {}) const;

  /// Writes this process's share of a snapshot, and commits nothing. `name` only chooses the
  /// default parent, and the options' meta and structure are join()'s.
  Part save_part(const std::string& name, std::span<const ShardToSave> shards,
                 const SaveOptions& options = {}) const;
  /// The same, but it returns as early as save_async().
  Part stage_part(const std::string& name, std::span<const ShardToSave> shards,
                  const SaveOptions& options = {}) const;
  /// Commits parts as one snapshot, which then reads like any other. The shards of each key must
  /// make up its tensor; of equal boxes, the first counts. Throws ConflictError if gc has taken
  /// anything that a part needs: write them all again.
  SaveResult join(const std::string& name, std::span<const Bytes> receipts,
                  const JoinOptions& options = {}) const;

  /// Waits for this process's pending saves to the store. So do save() and gc(). A call that reads
  /// or removes a snapshot waits for the saves under its name. The rest, contains() and prune()
  /// among them, see only what has been committed.
  void wait(const Hooks& hooks = {}) const;

  /// Loads into new memory on `options.device`, in the order of saving.
  std::vector<LoadedTensor> load(const std::string& name, const LoadOptions& options = {}) const;

  /// Checks every key, dtype and shape, then overwrites the tensors. The snapshot may hold more.
  /// A tensor on a GPU must be dense and have the strides that were saved. It reads only what
  /// the tensors do not hold already, and returns how many stored bytes that were.
  std::uint64_t load_into(const std::string& name, std::span<const TensorToFill> tensors,
                          const Hooks& hooks = {}) const;

  /// Follows the run that the prefix covers; see follow.h.
  Follower follow(const std::string& prefix, const WatchOptions& options = {}) const;

  /// Oldest save first. Of snapshots, those that the prefix covers(); see runs.h.
  std::vector<NameRecord> list(const std::string& prefix = "",
                               const std::string& space = kSnapshots) const;
  std::vector<std::string> names(const std::string& prefix = "") const;
  /// The checkpoint that the prefix covers and that was saved last. It may be a folder. Saving the
  /// same tensors under a name again, or pushing an older checkpoint, does not change the answer.
  std::optional<std::string> latest(const std::string& prefix = "") const;
  /// The checkpoint with the best number under this key of its meta, if any has one. `highest` and
  /// ties are as for KeepBest.
  std::optional<std::string> best(const std::string& prefix, const std::string& key,
                                  std::optional<bool> highest = {}) const;
  /// The checkpoints that the prefix covers, oldest first.
  std::vector<CheckpointInfo> checkpoints(const std::string& prefix = "") const;
  /// The snapshot that one of this name most likely resembles: the one before it in its run.
  std::optional<std::string> parent_for(const std::string& name) const;
  bool contains(const std::string& name, const std::string& space = kSnapshots) const;
  std::optional<NameRecord> find(const Name& name) const;
  SnapshotInfo info(const std::string& name) const;
  StoreStats stats() const;
  /// For each snapshot, the bytes that no other name needs: what removing it frees, at least. It
  /// reads every node in the store.
  std::map<std::string, std::uint64_t> exclusive_bytes(const Hooks& hooks = {}) const;
  std::string location() const;
  bool is_readonly() const;

  /// These give new names to what `source` names, in one commit, and return them; see organise.h. A
  /// copy is the newest of its run. What is renamed keeps its place in the order, and its pins.
  std::vector<std::string> copy(const std::string& source, const std::string& target,
                                const CopyOptions& options = {}) const;
  std::vector<std::string> rename(const std::string& source, const std::string& target,
                                  const CopyOptions& options = {}) const;
  /// What copy_parts() ends in. Throws ConflictError if the source's name has changed meanwhile.
  std::vector<std::string> copy(Extract extract, const std::string& target,
                                const CopyOptions& options = {}) const;
  /// Sets the keys of the JSON object `changes` in the meta of a snapshot or a checkpoint, and
  /// leaves the others. It does not change which is the latest.
  void update_meta(const std::string& name, const std::string& changes) const;
  /// Until it is unpinned, prune() keeps a pinned snapshot, and whatever else would remove or
  /// replace it throws InvalidArgumentError. Both return the names of the snapshots concerned.
  std::vector<std::string> pin(const std::string& name) const;
  std::vector<std::string> unpin(const std::string& name) const;

  /// Copies snapshots, oldest first and each atomically, sending only what the target lacks. Every
  /// address is recomputed on the way. After an interruption the same call goes on. If some are
  /// damaged, it copies the rest and then throws CorruptError.
  PushResult push(const Store& target, const PushOptions& options = {}) const;
  /// Pushes now, whenever a name changes, and once more when it is told to stop. It replaces the
  /// names that it has pushed itself, and waits out an outage. Returns false if it had to leave
  /// something out, which it has then warned of.
  bool keep_pushing(const Store& target, const PushOptions& options, const WatchOptions& watch,
                    const std::function<void(const PushResult&)>& pushed = {}) const;

  /// Forgets the name, with all that it holds if it is the folder of a checkpoint. The bytes stay
  /// until gc().
  void remove(const std::string& name, const std::string& space = kSnapshots) const;
  /// Removes, in one commit, the checkpoints that the prefix covers and that no rule keeps. The
  /// rules count within each run, and its newest checkpoint always stays.
  PruneResult prune(const std::string& prefix, const PruneOptions& options) const;
  /// Frees the space that no name needs. Safe beside any other use of the store, and to interrupt.
  /// Throws CorruptError, and deletes nothing more, if something that a name needs is missing and
  /// repair() has not written it off.
  GcResult gc(const GcOptions& options = {}) const;

  /// Looks for damage, without the index. What it finds is logged, if the store is writable, so
  /// that saving the same content again heals every snapshot that shares it.
  CheckResult check(const CheckOptions& options = {}) const;
  /// Mends the config, the log, the index and every pack whose parity allows it. It copies what is
  /// readable out of other broken packs, and writes off what is lost, so that gc works again. It
  /// deletes no data, and removes a name only if the file system has purged its files.
  /// Safe beside any other use of the store, and to interrupt.
  RepairResult repair(const RepairOptions& options = {}) const;

  /// The folder of a checkpoint stands for its only snapshot, or for its file of model weights.
  Snapshot open(const std::string& name, const Hooks& hooks = {}) const;
  /// These two reach the objects below snapshots; see objects.h.
  Transaction begin(const Hooks& hooks = {}, Reuse reuse = Reuse::kTrusted) const;
  Reader reader(const Hooks& hooks = {}) const;

 private:
  std::shared_ptr<const StoreContext> context_;
};

}  // namespace tensorcas
