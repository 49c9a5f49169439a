// Every method of Store. Each waits for the pending saves that it must see, and then hands its job
// to the layer that does it. docs/architecture.md has the map.

#include "tensorcas/store.h"

#include <algorithm>
#include <filesystem>

#include "store/async/async_save.h"
#include "store/follow/keep_pushing.h"
#include "store/maintenance/maintenance.h"
#include "store/organise/organise.h"
#include "store/parts/part.h"
#include "store/read/load.h"
#include "store/runs/history.h"
#include "store/write/snapshot_writer.h"
#include "tensorcas/display.h"
#include "tensorcas/follow.h"

namespace tensorcas {
namespace {

std::shared_ptr<Backend> folder_backend(const std::string& folder) {
  if (is_url(folder)) {
    throw InvalidArgumentError(quote(folder.substr(0, folder.find('/')) + "//...") +
                               " is a URL; open it from Python, or through object_backend()");
  }
  // A class for paths makes "s3:/bucket" of a URL, and the saves would stay on this machine.
  const std::string first = folder.substr(0, folder.find('/'));
  if (std::error_code error; first.ends_with(':') && !std::filesystem::exists(first, error)) {
    throw InvalidArgumentError(quote(first + "/...") +
                               " looks like a URL that has lost a slash, as happens in a "
                               "pathlib.Path; pass it as a string that starts with " +
                               quote(first + "//"));
  }
  return local_backend(folder);
}

/// Waits for the pending saves of these snapshots or folders, and throws if one of those names
/// failed.
void await_saves_of(const StoreContext& store, std::initializer_list<std::string> names) {
  for (std::string name : names) {
    if (name.ends_with('/')) name.pop_back();
    SaveQueue::of(store).wait({}, &name);
    SaveQueue::of(store).throw_unseen_failure_of(name);
  }
}

}  // namespace

bool is_url(std::string_view location) {
  const std::size_t scheme = location.find("://");
  return scheme != std::string_view::npos && scheme < location.find('/');
}

Store::Store(const std::string& folder, const StoreOptions& options)
    : context_(std::make_shared<StoreContext>(folder_backend(folder), true, options)) {}

Store::Store(std::shared_ptr<Backend> backend, const StoreOptions& options)
    : context_(std::make_shared<StoreContext>(std::move(backend), false, options)) {}

std::string Store::location() const { return context_->backend->location(); }

bool Store::is_readonly() const { return context_->options.readonly; }

// Saving

SaveResult Store::save(const std::string& name, std::span<const TensorToSave> tensors,
                       const SaveOptions& options) const {
  SnapshotWriter writer(context_, name, tensors, options);
  SaveQueue& pending = SaveQueue::of(*context_);
  pending.wait(options.hooks);
  pending.check_parent(*context_, options);
  const SaveResult result = retry_on_conflict([&] { return writer.write(options.hooks); });
  pending.throw_unseen_failure(name);
  return result;
}

PendingSave Store::save_async(const std::string& name, std::span<const TensorToSave> tensors,
                              const SaveOptions& options) const {
  SaveQueue& pending = SaveQueue::of(*context_);
  // A call that is going to throw an earlier failure finishes its own save first.
  if (AsyncSave::is_staging() || pending.has_unseen_failure()) {
    return finished_save(save(name, tensors, options));
  }
  const auto writer = std::make_shared<SnapshotWriter>(context_, name, tensors, options);
  pending.check_parent(*context_, options);
  const auto write = [writer](StagingQueue& staged) { return writer->write({}, &staged); };
  return std::make_shared<AsyncSave>(context_, name, writer->storages(), &writer->masks(), write)
      ->stage_and_start(options, writer->memory_size());
}

void Store::wait(const Hooks& hooks) const {
  SaveQueue::of(*context_).wait(hooks);
  SaveQueue::of(*context_).throw_unseen_failure();
}

Part Store::save_part(const std::string& name, std::span<const ShardToSave> shards,
                      const SaveOptions& options) const {
  return tensorcas::save_part(context_, name, shards, options);
}

Part Store::stage_part(const std::string& name, std::span<const ShardToSave> shards,
                       const SaveOptions& options) const {
  return tensorcas::stage_part(context_, name, shards, options);
}

SaveResult Store::join(const std::string& name, std::span<const Bytes> receipts,
                       const JoinOptions& options) const {
  return join_parts(context_, name, receipts, options);
}

Transaction Store::begin(const Hooks& hooks, Reuse reuse) const { return {context_, hooks, reuse}; }

// Loading

Snapshot Store::open(const std::string& name, const Hooks& hooks) const {
  SaveQueue::of(*context_).wait(hooks, &name);
  SaveQueue::of(*context_).throw_unseen_failure_of(name);
  return open_checkpoint(*context_, reader(hooks), name);
}

std::vector<LoadedTensor> Store::load(const std::string& name, const LoadOptions& options) const {
  return load_tensors(open(name, options.hooks), options);
}

std::uint64_t Store::load_into(const std::string& name, std::span<const TensorToFill> tensors,
                               const Hooks& hooks) const {
  return fill_tensors(open(name, hooks), tensors);
}

Follower Store::follow(const std::string& prefix, const WatchOptions& options) const {
  return {context_, prefix, options};
}

Reader Store::reader(const Hooks& hooks) const { return {context_, hooks}; }

// Looking at what is stored

std::vector<NameRecord> Store::list(const std::string& prefix, const std::string& space) const {
  std::vector<NameRecord> records = context_->open_log().query([&](Index& index) {
    return names_under(index.names(), {space, prefix});
  });
  std::ranges::reverse(records);
  return records;
}

std::vector<std::string> Store::names(const std::string& prefix) const {
  std::vector<std::string> names;
  for (NameRecord& record : list(prefix)) names.push_back(std::move(record.name.text));
  return names;
}

std::optional<std::string> Store::latest(const std::string& prefix) const {
  return context_->open_log().query(
      [&](Index& index) { return latest_checkpoint(index.names(), prefix); });
}

std::optional<std::string> Store::best(const std::string& prefix, const std::string& key,
                                       std::optional<bool> highest) const {
  return best_checkpoint(*context_, prefix, key, highest);
}

std::vector<CheckpointInfo> Store::checkpoints(const std::string& prefix) const {
  return list_checkpoints(*context_, prefix);
}

std::optional<std::string> Store::parent_for(const std::string& name) const {
  const auto record =
      context_->open_log().query([&](Index& index) { return default_parent(index.names(), name); });
  return record ? std::optional(record->name.text) : std::nullopt;
}

bool Store::contains(const std::string& name, const std::string& space) const {
  return find({space, name}).has_value();
}

std::optional<NameRecord> Store::find(const Name& name) const {
  return context_->open_log().find(name);
}

SnapshotInfo Store::info(const std::string& name) const {
  Snapshot snapshot = open(name);
  return {snapshot.record(), snapshot.entries(), snapshot.tensors(snapshot.all_entries())};
}

StoreStats Store::stats() const {
  IndexedLog log = context_->open_log();
  log.widen();
  log.read_tables();
  StoreStats stats = log.query([](Index& index) { return index.stats(); });
  const DiskUsage usage =
      context_->backend->usage().value_or(DiskUsage{stats.stored_bytes, stats.packs});
  stats.disk_bytes = usage.bytes;
  stats.files = usage.files;
  return stats;
}

std::map<std::string, std::uint64_t> Store::exclusive_bytes(const Hooks& hooks) const {
  return count_exclusive_bytes(*context_, hooks);
}

// Organising

std::vector<std::string> Store::copy(const std::string& source, const std::string& target,
                                     const CopyOptions& options) const {
  await_saves_of(*context_, {source, target});
  return copy_names(context_, source, target, options);
}

std::vector<std::string> Store::copy(Extract extract, const std::string& target,
                                     const CopyOptions& options) const {
  await_saves_of(*context_, {target});
  return copy_extract(context_, std::move(extract), target, options);
}

std::vector<std::string> Store::rename(const std::string& source, const std::string& target,
                                       const CopyOptions& options) const {
  await_saves_of(*context_, {source, target});
  return rename_names(context_, source, target, options);
}

void Store::update_meta(const std::string& name, const std::string& changes) const {
  await_saves_of(*context_, {name});
  update_meta_of(*context_, name, changes);
}

std::vector<std::string> Store::pin(const std::string& name) const {
  await_saves_of(*context_, {name});
  return pin_names(context_, name);
}

std::vector<std::string> Store::unpin(const std::string& name) const {
  await_saves_of(*context_, {name});
  return unpin_names(context_, name);
}

// Maintenance

PushResult Store::push(const Store& target, const PushOptions& options) const {
  SaveQueue::of(*context_).wait(options.hooks);
  SaveQueue::of(*target.context_).wait(options.hooks);
  return push_names(context_, target.context_, options);
}

bool Store::keep_pushing(const Store& target, const PushOptions& options, const WatchOptions& watch,
                         const std::function<void(const PushResult&)>& pushed) const {
  return tensorcas::keep_pushing(context_, target.context_, options, watch, pushed);
}

void Store::remove(const std::string& name, const std::string& space) const {
  if (space == kSnapshots) SaveQueue::of(*context_).wait({}, &name);
  remove_name(*context_, {space, name});
}

PruneResult Store::prune(const std::string& prefix, const PruneOptions& options) const {
  return prune_runs(*context_, prefix, options);
}

GcResult Store::gc(const GcOptions& options) const {
  if (!options.only_for) SaveQueue::of(*context_).wait(options.hooks);
  return collect_garbage(*context_, options);
}

CheckResult Store::check(const CheckOptions& options) const {
  SaveQueue::of(*context_).wait(options.hooks);
  return check_store(*context_, options);
}

RepairResult Store::repair(const RepairOptions& options) const {
  SaveQueue::of(*context_).wait(options.hooks);
  return repair_store(*context_, options,
                      options.from != nullptr ? options.from->context_.get() : nullptr);
}

}  // namespace tensorcas
