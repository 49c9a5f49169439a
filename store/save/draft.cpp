#include "store/save/draft.h"

#include <algorithm>
#include <chrono>

#include "store/format/meta.h"
#include "store/format/node_format.h"
#include "store/format/node_kinds.h"
#include "store/format/reserve.h"
#include "store/runs/history.h"
#include "support/text.h"

namespace tensorcas {
namespace {

std::int64_t unix_ns() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

const Repository& writable(const Repository* repository) {
  repository->check_writable();
  return *repository;
}

}  // namespace

Draft::Draft(std::shared_ptr<const Repository> repository, Hooks hooks, Reuse reuse,
             std::shared_ptr<Marker> marker)
    : repository_(std::move(repository)),
      hooks_(std::move(hooks)),
      progress_(hooks_),
      objects_(writable(repository_.get()), reuse, std::move(marker)) {}

std::vector<Address> Draft::put_storages(std::span<const StorageSource> sources) {
  const ChunkMap map(sources);
  ChunkWriter chunks = chunk_writer(sources);
  chunks.put(map, hooks_);
  downloaded_bytes_ += chunks.downloaded_bytes();
  return put_nodes(map.storage_nodes());
}

std::vector<Address> Draft::put_storages(std::span<const StorageSource> sources, Capture& capture) {
  chunk_writer(sources).put(capture);
  downloaded_bytes_ += capture.downloaded_bytes;
  std::vector<Node> nodes = capture.map.storage_nodes();
  std::vector<Node> kept;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (capture.keeps(i)) kept.push_back(std::move(nodes[i]));
  }
  return put_nodes(kept);
}

std::vector<Address> Draft::put_storages(std::span<const StorageSource> sources,
                                         const FetchBytes& fetch) {
  const ChunkMap map(sources, ChunkMap::Bytes::kElsewhere);
  chunk_writer(sources).put(map, fetch);
  return put_nodes(map.storage_nodes());
}

std::vector<Address> Draft::put_nodes(std::span<const Node> nodes) {
  constexpr std::size_t kNodesPerTask = 1024;
  check_node_sizes(nodes);
  std::vector<Address> results(nodes.size());
  parallel_ranges(nodes.size(), kNodesPerTask, repository_->options.threads,
                  [&](IndexRange range, int worker) {
                    put_nodes(slice(nodes, range), slice(std::span(results), range), worker);
                    progress_.advance(0, worker);
                  });
  return results;
}

NameRecord Draft::commit(NameRecord record, std::span<const Entry> entries) {
  record.stored_bytes = objects_.flush();
  progress_.report();  // The last chance to cancel.
  objects_.commit(quote(record.name.text), [&](const FindName& find) {
    record.saved_at_ns = unix_ns();
    NameChanges changes{{record}};
    check_changes(changes, find);
    if (record.name.space != kSnapshots) return changes;
    const std::optional<NameRecord> before = find(record.name);
    const auto keeps_time_of = !before ? newest_in_its_checkpoint(record.name.text)
                               : has_same_tensors(*before, record, entries) ? before
                                                                            : std::nullopt;
    if (keeps_time_of)
      changes.set.front().saved_at_ns = record.saved_at_ns = keeps_time_of->saved_at_ns;
    return changes;
  });
  return record;
}

/// Then the name keeps its time, and with that its place in its run.
bool Draft::has_same_tensors(const NameRecord& before, const NameRecord& now,
                             std::span<const Entry> entries) {
  if (before.address == now.address) return now.logical_bytes > 0;
  if (entries.empty() || before.logical_bytes != now.logical_bytes) return false;
  const auto sorted = [](std::span<const Entry> all) {
    std::vector<std::pair<KeyPath, Address>> tensors;
    for (const Entry& entry : all) tensors.emplace_back(entry.key, entry.tensor);
    std::ranges::sort(tensors);
    return tensors;
  };
  return unless_unreadable(
             [&] { return sorted(Snapshot(reader(), before).entries()) == sorted(entries); })
      .value_or(false);
}

/// One more snapshot in a checkpoint's folder takes its time: see runs/history.h.
std::optional<NameRecord> Draft::newest_in_its_checkpoint(const std::string& name) {
  const std::string checkpoint = place_of(name).checkpoint;
  return objects_.catalog().query([&](Index& index) {
    const auto belongs = [&](const NameRecord& each) {
      return place_of(each.name.text).checkpoint == checkpoint;
    };
    const auto member = index.names().latest({kSnapshots, checkpoint + '/'}, belongs);
    const auto own = index.names().find({kSnapshots, checkpoint});
    return member && (!own || index.names().is_older(own->name, member->name)) ? member : own;
  });
}

std::uint64_t Draft::commit(const Decide& decide) {
  const std::uint64_t stored_bytes = objects_.flush();
  progress_.report();
  bool makes_room = false;
  const auto attempt = [&] {
    objects_.commit("the transaction", [&](const FindName& find) {
      NameChanges changes = decide(find);
      check_changes(changes, find);
      for (NameRecord& record : changes.set) record.saved_at_ns = unix_ns();
      makes_room = changes.set.empty() && !changes.removed.empty();
      return changes;
    });
  };
  try {
    attempt();
  } catch (const IoError& error) {
    if (!makes_room || !is_out_of_space(error)) throw;
    with_reserve(*repository_->backend, attempt);
  }
  return stored_bytes;
}

std::optional<NameRecord> Draft::find_parent(const Name& child,
                                             const std::optional<std::string>& parent) {
  if (parent == "" || repository_->options.compression == Compression::kNone) return std::nullopt;
  return objects_.catalog().query([&](Index& index) {
    return parent ? index.names().find({kSnapshots, *parent})
                  : default_parent(index.names(), child.text);
  });
}

Handover Draft::hand_over(const std::string& name) {
  objects_.flush();
  progress_.report();
  return objects_.hand_over(quote(name));
}

void Draft::check_changes(const NameChanges& changes, const FindName& find) {
  std::ranges::for_each(changes.removed, check_name);
  for (const NameRecord& record : changes.set) {
    check_name(record.name);
    check_meta(record.meta);
    const std::optional<NameRecord> before = find(record.name);
    if (before && before->address == record.address) continue;
    require_held({&record.address, 1}, "the target of " + quote(record.name.text));
  }
}

ChunkWriter Draft::chunk_writer(std::span<const StorageSource> sources) {
  std::vector<BufferHints> hints;
  std::vector<Address> parents;
  for (const StorageSource& source : sources) {
    hints.push_back({Elements::of(source.dtype)});
    if (source.parent) parents.push_back(*source.parent);
  }
  if (!parents.empty() && repository_->options.compression == Compression::kAuto) {
    unless_unreadable([&] {
      std::vector<Node> nodes = reader().nodes(parents);
      auto node = nodes.begin();
      for (std::size_t i = 0; i < sources.size(); ++i) {
        if (!sources[i].parent) continue;
        if (node->kind == kStorageKind) hints[i].parents = parse_storage(std::move(*node)).chunks;
        ++node;
      }
      return true;
    });
  }
  return {*repository_, objects_, progress_, std::move(hints)};
}

void Draft::require_held(std::span<const Address> addresses, std::string_view what) {
  if (!objects_.holds_all(addresses)) {
    throw InvalidArgumentError(std::string(what) +
                               " was not put in this transaction; put it first");
  }
}

void Draft::put_nodes(std::span<const Node> nodes, std::span<Address> results, int worker) {
  std::vector<Address> addresses;
  std::vector<Bytes> objects;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    require_held(nodes[i].children, "a node's child");
    results[i] = fold(nodes[i], [&](const Address& address, Bytes bytes) {
      addresses.push_back(address);
      objects.push_back(std::move(bytes));
    });
  }
  const auto claimed = objects_.claim(addresses, worker);
  for (std::size_t i = 0; i < objects.size(); ++i) {
    if (claimed[i] != 0) objects_.write(addresses[i], Form::kNode, objects[i], {}, worker);
  }
}

}  // namespace tensorcas
