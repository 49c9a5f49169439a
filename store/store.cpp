#include "tensorcas/store.h"

#include <algorithm>

#include "store/async/save_queue.h"
#include "store/catalog.h"
#include "store/format/reserve.h"
#include "store/runs/history.h"
#include "support/text.h"

namespace tensorcas {
namespace {

std::shared_ptr<Backend> folder_backend(const std::string& folder) {
  if (is_url(folder)) {
    throw InvalidArgumentError(quote(folder.substr(0, folder.find('/')) + "//...") +
                               " is a URL; open it from Python, or through object_backend()");
  }
  return local_backend(folder);
}

std::vector<NameRecord> snapshots_of(Catalog& catalog, const std::string& checkpoint) {
  return catalog.query([&](Index& index) { return snapshots_of(index.names(), checkpoint); });
}

/// A checkpoint's folder stands for its only snapshot, or for the one file with a model's weights.
/// An import of the folder itself leaves a snapshot under its name, which does not count.
std::optional<std::string> weights_among(std::vector<NameRecord> members,
                                         const std::string& folder) {
  const bool has_own =
      std::erase_if(members, [&](auto& each) { return each.name.text == folder; }) > 0;
  std::vector<std::string> weights;
  for (const NameRecord& member : members) {
    const std::string file = member.name.text.substr(folder.size() + 1);
    const std::string stem = file.substr(0, file.find('.'));
    // An optimizer that is alone has lost its model to a crash. An import may hold weights that
    // cannot be loaded, and a subfolder such as "ema" must not pass for those.
    const bool is_alone =
        members.size() == 1 && !stem.starts_with("opt") && !(has_own && stem == file);
    if (is_alone || stem == "model" || stem == "pytorch_model" || stem == "adapter_model")
      weights.push_back(member.name.text);
  }
  return weights.size() == 1 ? std::optional(weights.front()) : std::nullopt;
}

}  // namespace

bool is_url(std::string_view location) {
  const std::size_t scheme = location.find("://");
  return scheme != std::string_view::npos && scheme < location.find('/');
}

Store::Store(const std::string& folder, const StoreOptions& options)
    : repository_(std::make_shared<Repository>(folder_backend(folder), true, options)) {}

Store::Store(std::shared_ptr<Backend> backend, const StoreOptions& options)
    : repository_(std::make_shared<Repository>(std::move(backend), false, options)) {}

std::vector<NameRecord> Store::list(const std::string& prefix, const std::string& space) const {
  std::vector<NameRecord> records = Catalog(*repository_).names(space, prefix);
  if (space == kSnapshots) {
    std::erase_if(records, [&](const NameRecord& each) { return !covers(prefix, each.name.text); });
  }
  std::reverse(records.begin(), records.end());
  return records;
}

std::vector<std::string> Store::names(const std::string& prefix) const {
  std::vector<std::string> names;
  for (NameRecord& record : list(prefix)) names.push_back(std::move(record.name.text));
  return names;
}

std::optional<std::string> Store::latest(const std::string& prefix) const {
  return Catalog(*repository_).query([&](Index& index) {
    return latest_checkpoint(index.names(), prefix);
  });
}

std::optional<std::string> Store::parent_for(const std::string& name) const {
  const auto record = Catalog(*repository_).query([&](Index& index) {
    return default_parent(index.names(), name);
  });
  return record ? std::optional(record->name.text) : std::nullopt;
}

bool Store::contains(const std::string& name, const std::string& space) const {
  return find({space, name}).has_value();
}

std::optional<NameRecord> Store::find(const Name& name) const {
  return Catalog(*repository_).query([&](Index& index) { return index.names().find(name); });
}

SnapshotInfo Store::info(const std::string& name) const {
  Snapshot snapshot = open(name);
  return {snapshot.record(), snapshot.entries(), snapshot.tensors(snapshot.all_entries())};
}

StoreStats Store::stats() const {
  return Catalog(*repository_).query([](Index& index) {
    StoreStats stats{.unique_bytes = index.head().chunk_bytes, .chunks = index.head().chunks};
    for (const NameRecord& record : index.names().starting_with({kSnapshots})) {
      ++stats.snapshots;
      stats.logical_bytes += record.logical_bytes;
    }
    for (const PackStatus& status : index.packs()) {
      if (status.state == PackStatus::State::kDropped) continue;
      ++stats.packs;
      stats.stored_bytes += status.pack.size;
    }
    return stats;
  });
}

std::string Store::location() const { return repository_->backend->location(); }

bool Store::is_readonly() const { return repository_->options.readonly; }

void Store::remove(const std::string& name, const std::string& space) const {
  repository_->check_writable();
  if (space == kSnapshots) repository_->queue().wait({}, &name);
  Catalog catalog(*repository_);
  with_reserve(*repository_->backend, [&] {
    catalog.commit([&] {
      std::vector<NameRecord> doomed;
      if (space == kSnapshots) doomed = snapshots_of(catalog, name);
      if (doomed.empty()) doomed.push_back(catalog.resolve({space, name}));
      std::vector<Change> changes;
      for (NameRecord& record : doomed) changes.emplace_back(RemoveName{std::move(record.name)});
      return changes;
    });
  });
}

Snapshot Store::open(const std::string& name, const Hooks& hooks) const {
  repository_->queue().wait(hooks, &name);
  repository_->queue().throw_unseen_failure_of(name);
  Reader objects(repository_, hooks);
  NameRecord record;
  try {
    record = objects.resolve({kSnapshots, name});
  } catch (const NotFoundError&) {
    Catalog catalog(*repository_);
    const std::vector<NameRecord> members = snapshots_of(catalog, name);
    if (members.empty()) throw;
    if (const auto weights = weights_among(members, name)) return open(*weights, hooks);
    std::string listed;
    for (const NameRecord& member : members) {
      if (member.name.text == name) return open(name, hooks);  // It has just been saved.
      if (listed.size() < 200) listed += (listed.empty() ? "" : ", ") + quote(member.name.text);
    }
    throw NotFoundError(quote(name) + " is a folder of snapshots; name one, such as " + listed);
  }
  Snapshot snapshot(std::move(objects), std::move(record));
  if (snapshot.entries().empty() &&
      !snapshot.attachments().empty()) {  // An import with no tensors.
    Catalog catalog(*repository_);
    if (const auto weights = weights_among(snapshots_of(catalog, name), name))
      return open(*weights, hooks);
  }
  return snapshot;
}

}  // namespace tensorcas
