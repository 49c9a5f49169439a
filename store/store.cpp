#include "tensorcas/store.h"

#include <algorithm>

#include "store/async/save_queue.h"
#include "store/base/text.h"
#include "store/catalog.h"
#include "store/format/reserve.h"

namespace tensorcas {
namespace {

std::shared_ptr<Backend> folder_backend(const std::string& folder) {
  if (is_url(folder)) {
    throw InvalidArgumentError(quote(folder.substr(0, folder.find('/')) + "//...") +
                               " is a URL; open it from Python, or through object_backend()");
  }
  return local_backend(folder);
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
  std::vector<NameRecord> records = Catalog(*ready(space)).names(space, prefix);
  std::reverse(records.begin(), records.end());
  return records;
}

std::vector<std::string> Store::names(const std::string& prefix) const {
  std::vector<std::string> names;
  for (NameRecord& record : list(prefix)) names.push_back(std::move(record.name.text));
  return names;
}

std::optional<std::string> Store::latest(const std::string& prefix) const {
  const auto record = Catalog(*ready()).query([&](Index& index) {
    return index.names().latest({kSnapshots, prefix});
  });
  return record ? std::optional(record->name.text) : std::nullopt;
}

bool Store::contains(const std::string& name, const std::string& space) const {
  return find({space, name}).has_value();
}

std::optional<NameRecord> Store::find(const Name& name) const {
  return Catalog(*ready(name.space)).query([&](Index& index) { return index.names().find(name); });
}

SnapshotInfo Store::info(const std::string& name) const {
  Snapshot snapshot = open(name);
  return {snapshot.record(), snapshot.entries(), snapshot.tensors(snapshot.all_entries())};
}

StoreStats Store::stats() const {
  return Catalog(*ready()).query([](Index& index) {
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
  Catalog catalog(*ready(space));
  with_reserve(*repository_->backend, [&] {
    catalog.commit([&] {
      return std::vector<Change>{RemoveName{catalog.resolve({space, name}).name}};
    });
  });
}

Snapshot Store::open(const std::string& name, const Hooks& hooks) const {
  repository_->queue().wait(hooks, &name);
  Reader objects(ready(), hooks);
  NameRecord record = objects.resolve({kSnapshots, name});
  return {std::move(objects), std::move(record)};
}

const std::shared_ptr<const Repository>& Store::ready(std::string_view space) const {
  if (space == kSnapshots) repository_->queue().throw_unseen_failure();
  return repository_;
}

}  // namespace tensorcas
