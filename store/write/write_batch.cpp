#include "store/write/write_batch.h"

#include <algorithm>
#include <chrono>

#include "store/format/meta.h"
#include "store/format/node_format.h"
#include "store/format/node_kinds.h"
#include "store/runs/history.h"
#include "store/write/chunk_hasher.h"
#include "store/write/save_time.h"
#include "store/write/sign_sample.h"
#include "tensorcas/display.h"

namespace tensorcas {
namespace {

constexpr std::uint64_t kSmallSave = std::uint64_t{1} << 20;

std::int64_t unix_ns() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::shared_ptr<ReadSession> open_session(const StoreContext& store, WriteBatch::Kind kind) {
  store.check_writable();
  auto session = std::make_shared<ReadSession>(store);
  if (kind == WriteBatch::Kind::kQuick) session->log.expect_commit();
  if (kind != WriteBatch::Kind::kPart) session->finder.widen();
  return session;
}

}  // namespace

WriteBatch::WriteBatch(std::shared_ptr<const StoreContext> store, Hooks hooks, Reuse reuse,
                       std::shared_ptr<Marker> marker, Kind kind)
    : store_(std::move(store)),
      hooks_(std::move(hooks)),
      progress_(hooks_),
      session_(open_session(*store_, kind)),
      peeks_at_bases_(kind == Kind::kQuick && !store_->backend->is_remote()),
      marker_(marker ? std::move(marker)
                     : std::make_shared<Marker>(
                           *store_->backend, log_.position(),
                           kind == Kind::kQuick ? Marker::When::kIfNeeded : Marker::When::kNow)),
      deduplicator_(*session_, *store_->backend, reuse, marker_->position()),
      encoders_(store_->options.threads),
      packs_(*store_->backend, *marker_, store_->write_buffer_size(), /*keeps_tables=*/true),
      committer_(*store_->backend, log_, *marker_, deduplicator_, packs_) {}

void WriteBatch::continue_run(const std::string& name) {
  const auto before = log_.query([&](Index& index) { return default_parent(index.names(), name); });
  scrub_turn_ = before ? before->scrub_turn + 1 : 1;
}

// Step 1, hash: storages become StagedChunks, which have addresses.

std::vector<Address> WriteBatch::put_storages(std::span<const StorageSource> sources,
                                              const ByteOrigin& origin) {
  return put_nodes(put_chunks_of(sources, origin));
}

std::vector<Node> WriteBatch::put_chunks_of(std::span<const StorageSource> sources,
                                            const ByteOrigin& origin) {
  const auto& [masks, fetch, staged] = origin;
  const auto where = fetch != nullptr ? ChunkMap::Bytes::kElsewhere : ChunkMap::Bytes::kInMemory;
  std::optional<ChunkMap> own_map;
  const ChunkMap& map = staged != nullptr ? staged->map : own_map.emplace(sources, masks, where);
  std::vector<DeltaHints> hints = find_delta_hints(sources);
  bases_.prefetcher().plan(hints, *session_);
  deduplicator_.set_scrub(
      {scrub_turn_.value_or(marker_->position()), map.total_bytes(), store_->backend->is_remote()});
  // Each link of a chain costs a request, which would be most of the time of a small save or load.
  const bool is_small = store_->backend->is_remote() && map.total_bytes() <= kSmallSave;
  most_depth_ = is_small ? 1 : kMostDepth;
  bases_.begin(/*keeps=*/staged != nullptr, most_depth_);
  GpuResults gpu_results(map, deduplicator_, store_->options.threads);
  ChunkHasher hasher(*store_, map, deduplicator_, gpu_results, progress_,
                     [&](auto chunks, int worker) {
                       return put_chunks(chunks, sources, hints, gpu_results, worker);
                     });
  const auto missing_bases = [&](std::span<const Address> bases) {
    return find_missing_bases(bases, hints);
  };
  try {
    if (staged != nullptr) {
      hasher.hash_staged(*staged);
    } else if (fetch != nullptr) {
      hasher.hash_fetched(*fetch);
    } else {
      hasher.hash_memory(hooks_, gpu_encode_options(*store_, sources, missing_bases));
    }
  } catch (const ConflictError&) {
    committer_.log_damage();
    throw;
  }
  bases_.end();
  downloaded_bytes_ += hasher.downloaded_bytes();
  sorter_.flush();
  deduplicator_.reused().note_intact(bases_.prefetcher().intact_packs());

  std::vector<Node> nodes = storage_nodes(map.buffers(), map.addresses());
  std::erase_if(nodes, [&, first = nodes.data()](const Node& node) {
    return origin.staged != nullptr && !origin.staged->keeps(&node - first);
  });
  return nodes;
}

std::vector<Address> WriteBatch::put_nodes(std::span<const Node> nodes) {
  constexpr std::size_t kNodesPerTask = 1024;
  check_node_sizes(nodes);
  std::vector<Address> results(nodes.size());
  parallel_ranges(nodes.size(), kNodesPerTask, store_->options.threads,
                  [&](IndexRange range, int worker) {
                    put_nodes(slice(nodes, range), slice(std::span(results), range), worker);
                    progress_.advance(0, worker);
                  });
  return results;
}

// Step 2, deduplicate: the chunks and nodes that the store lacks become PlainObjects.

bool WriteBatch::put_chunks(std::span<const StagedChunk> chunks,
                            std::span<const StorageSource> sources, std::span<DeltaHints> hints,
                            GpuResults& gpu_results, int worker) {
  std::vector<Address> addresses;
  for (const StagedChunk& chunk : chunks) addresses.push_back(*chunk.source->address);
  const auto is_new = deduplicator_.claim(addresses, worker);

  std::vector<PlainObject> objects;
  std::vector<std::pair<std::size_t, DeltaHints*>> tries;
  std::size_t decoded = 0;
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    if (is_new[i] == 0) continue;
    sorter_.expect(*chunks[i].source);
    const auto& [original, buffer, position, address] = *chunks[i].source;
    const GpuEncoding* on_gpu = chunks[i].encoding;
    PlainObject object{*address, Form::kChunk, chunks[i].bytes,
                       Elements::of(sources[buffer].dtype)};
    const Address* parent = hints[buffer].next_try(
        position, original.size(), on_gpu != nullptr && (on_gpu->base || on_gpu->starts_run));
    if (parent != nullptr) object.parent = deduplicator_.find_parent(*parent, *address);
    if (object.parent) object.base = choose_base(*object.parent, object.elements, most_depth_);
    if (on_gpu != nullptr) {
      if (const auto accepted = gpu_results.accept(chunks[i], object, most_depth_, worker)) {
        pack(*accepted);
        continue;
      }
      object.bytes = gpu_results.decode(chunks[i], decoded, worker);
      decoded += original.size();
    } else if (peeks_at_bases_ && object.base &&
               is_unrelated_to_stored(object, object.base->location.copy, readers_[worker])) {
      object.parent = object.base = std::nullopt;
    }
    if (parent != nullptr) tries.emplace_back(objects.size(), &hints[buffer]);
    objects.push_back(std::move(object));
  }
  bases_.prefetcher().count(chunks.size(), objects.size());
  const std::vector<bool> resembles_parent = write(objects, worker);
  for (const auto& [object, its_hints] : tries) its_hints->record_try(resembles_parent[object]);
  return std::ranges::count(is_new, 0) < std::ssize(is_new);
}

void WriteBatch::put_nodes(std::span<const Node> nodes, std::span<Address> results, int worker) {
  std::vector<Address> addresses;
  std::vector<Bytes> stored;
  for (const Node& node : nodes)
    addresses.insert(addresses.end(), node.children.begin(), node.children.end());
  require_held(std::exchange(addresses, {}), "a node's child");
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    results[i] = fold(nodes[i], [&](const Address& address, Bytes bytes) {
      addresses.push_back(address);
      stored.push_back(std::move(bytes));
    });
  }
  const auto is_new = deduplicator_.claim(addresses, worker);
  std::vector<PlainObject> objects;
  for (std::size_t i = 0; i < stored.size(); ++i) {
    if (is_new[i] != 0) objects.push_back({addresses[i], Form::kNode, stored[i]});
  }
  write(objects, worker);
}

// Step 3, encode: PlainObjects become EncodedObjects, which are compressed or are deltas.

std::vector<bool> WriteBatch::write(std::span<const PlainObject> objects, int worker,
                                    const FetchBase& base_of) {
  std::vector<bool> resembles_parent(objects.size());
  if (!compresses()) {
    for (const auto& each : objects) pack(ObjectEncoder::raw(each.address, each.form, each.bytes));
    return resembles_parent;
  }
  const FetchBase read_base = [&](std::size_t i) { return bases_.read(*objects[i].base, worker); };
  const auto take = [&](std::size_t i, const EncodedObject& encoded) {
    const Slot& slot = encoded.entry.slot;
    if (slot.base() != nullptr) deduplicator_.reuse_base(*objects[i].base);
    resembles_parent[i] = slot.lineage.has_value();
    pack(encoded);
    bases_.keep_next(objects[i], slot, worker);
  };
  const auto read_parent = [&](std::size_t i) { return bases_.read(*objects[i].parent, worker); };
  encoders_[worker].encode(objects, base_of ? base_of : read_base, take, read_parent);
  return resembles_parent;
}

void WriteBatch::write_encoded(EncodedObject object, ByteSpan bytes,
                               const std::optional<ParentChunk>& base, int worker) {
  auto& [address, slot] = object.entry;
  if (!compresses() || (slot.depth > 0 && !(base && may_rest_on(base->location, slot)))) {
    write({{{address, slot.form, bytes, slot.lineage.value_or(Lineage()).elements}}}, worker);
    return;
  }
  if (slot.depth > 0) {
    slot.depth = base->location.copy.slot.depth + 1;
    deduplicator_.reuse_base(*base);
  }
  pack(object);
}

std::optional<ParentChunk> WriteBatch::find_base(const Address& address, const Address& child,
                                                 int worker) {
  auto base = compresses() ? deduplicator_.find_parent(address, child) : std::nullopt;
  if (!base || (store_->backend->is_remote() && !deduplicator_.is_due(*base))) return base;
  return deduplicator_.is_sound(address, base->location, worker) ? base : std::nullopt;
}

// Step 4, pack: EncodedObjects go into pack files, which are written while the rest goes on.

void WriteBatch::pack(const EncodedObject& object) {
  sorter_.add(object);
  if (object.entry.slot.form == Form::kChunk) new_bytes_ += object.entry.slot.size;
}

// Step 5, commit: once the packs are durable, one log record adds them and sets the names.

NameRecord WriteBatch::commit(NameRecord record, std::span<const Entry> entries) {
  const std::optional<AddManifest> manifest = put_manifest(record);
  record.stored_bytes = flush();
  record.scrub_turn = scrub_turn_.value_or(record.scrub_turn);
  progress_.report();  // The last chance to cancel.
  const auto decide = [&](const FindName& find) {
    check_changes({{record}}, find);
    const auto earlier = time_to_keep(record, entries, log_, [&] { return reader(); });
    record.saved_at_ns = earlier.value_or(unix_ns());
    return NameChanges{{record}};
  };
  committer_.commit(quote(record.name.text), decide, manifest);
  return record;
}

std::uint64_t WriteBatch::flush() {
  // The record with a store's first fence is never deleted, so it must not hold a pack.
  const auto is_fenced = [](Index& index) { return index.head().position.is_fenced(); };
  return committer_.flush(store_->takes_inline_packs() && log_.query(is_fenced));
}

std::optional<AddManifest> WriteBatch::put_manifest(const NameRecord& record) {
  const bool gets_one = store_->wants_manifests() && record.name.space == kSnapshots &&
                        deduplicator_.holds_all({&record.address, 1});
  return gets_one ? manifest_.finish(record.address) : std::nullopt;
}

void WriteBatch::commit(const Decide& decide) {
  flush();
  progress_.report();
  committer_.commit("the transaction", [&](const FindName& find) {
    NameChanges changes = decide(find);
    check_changes(changes, find);
    for (NameRecord& record : changes.set) record.saved_at_ns = unix_ns();
    return changes;
  });
}

// What the steps use along the way.

std::vector<DeltaHints> WriteBatch::find_delta_hints(std::span<const StorageSource> sources) {
  std::vector<DeltaHints> hints(sources.size());
  std::vector<Address> parents;
  for (const StorageSource& source : sources) {
    if (source.parent) parents.push_back(*source.parent);
  }
  if (parents.empty() || !compresses()) return hints;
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
  return hints;
}

/// For a GPU that holds these chunks. A save that has no parent, or that verifies, uses none.
std::vector<std::uint8_t> WriteBatch::find_missing_bases(std::span<const Address> bases,
                                                         std::span<const DeltaHints> hints) {
  std::vector<std::uint8_t> missing(bases.size(), 1);
  const auto has_parent = [](const DeltaHints& each) { return !each.parents.empty(); };
  if (deduplicator_.verifies() || std::ranges::none_of(hints, has_parent)) return missing;
  for (std::size_t i = 0; i < bases.size(); ++i) missing[i] = deduplicator_.find(bases[i]) ? 0 : 1;
  return missing;
}

void WriteBatch::check_changes(const NameChanges& changes, const FindName& find) {
  std::ranges::for_each(changes.removed, check_name);
  for (const NameRecord& record : changes.set) {
    check_name(record.name);
    check_meta(record.meta);
    const std::optional<NameRecord> before = find(record.name);
    if (before && before->address == record.address) continue;
    require_held({&record.address, 1}, "the target of " + quote(record.name.text));
  }
}

void WriteBatch::require_held(std::span<const Address> addresses, std::string_view what) {
  if (!deduplicator_.holds_all(addresses)) {
    throw InvalidArgumentError(std::string(what) +
                               " was not put in this transaction; put it first");
  }
}

}  // namespace tensorcas
