#include "store/maintenance/push.h"

#include <map>
#include <ranges>
#include <unordered_set>

#include "store/format/meta.h"
#include "store/format/node_format.h"
#include "store/maintenance/maintenance.h"
#include "store/read/object_reader.h"
#include "store/runs/history.h"
#include "store/write/write_batch.h"
#include "support/progress.h"
#include "support/text.h"

namespace tensorcas {
namespace {

/// The target keeps each batch of this many chunks, so an interrupted push loses at most 1 GiB.
constexpr std::size_t kChunksPerCommit = 4096;

bool is_same(const std::optional<NameRecord>& theirs, const NameRecord& ours) {
  return theirs && theirs->address == ours.address;
}

/// For a snapshot that both have. A score that only the target was given stays there.
std::string meta_after_push(const NameRecord& theirs, const NameRecord& ours, bool overwrite) {
  return overwrite || theirs.meta == ours.meta ? ours.meta : merged_meta(theirs.meta, ours.meta);
}

void refuse_to_replace(const std::optional<NameRecord>& theirs, const NameRecord& ours) {
  if (!theirs || is_same(theirs, ours)) return;
  throw InvalidArgumentError("the target has another " + quote(ours.name.text) +
                             "; remove it there, or push with overwrite");
}

/// The order in which the source's snapshots were saved, which the target is to have too.
class SourceOrder {
 public:
  explicit SourceOrder(const StoreContext& source) {
    for (const NameRecord& record : source.open_log().names(kSnapshots)) {
      ages_.emplace(std::pair(record.name.text, record.saved_at_ns), ages_.size());
    }
  }

  /// Whether the target's record belongs after ours.
  bool is_later(const NameRecord& theirs, const NameRecord& ours) const {
    const auto their_age = ages_.find({theirs.name.text, theirs.saved_at_ns});
    const auto our_age = ages_.find({ours.name.text, ours.saved_at_ns});
    if (their_age != ages_.end() && our_age != ages_.end()) {
      return their_age->second < our_age->second;
    }
    return theirs.saved_at_ns > ours.saved_at_ns;  // Only the writers' clocks can tell.
  }

 private:
  std::map<std::pair<std::string, std::int64_t>, std::size_t> ages_;
};

/// Copies what one name needs. It trusts no address of the source's, and recomputes each.
class SnapshotCopier {
 public:
  SnapshotCopier(const StoreContext& source, const std::shared_ptr<const StoreContext>& target,
                 const PushOptions& options, Progress& progress)
      : source_(source),
        target_(target),
        options_(options),
        progress_(progress),
        objects_(source),
        log_(source.open_log()),
        readers_(*source.backend, target->options.threads) {
    log_.widen();
  }

  /// Returns the bytes that it added to the target.
  std::uint64_t push(const Name& name, const SourceOrder& order) {
    NameRecord record = objects_.resolve(name);
    check_name(record.name);
    check_meta(record.meta);
    walk(record.address);
    for (std::size_t first = 0; first < chunks_.size(); first += kChunksPerCommit) {
      const std::size_t end = std::min(chunks_.size(), first + kChunksPerCommit);
      const auto batch = slice(std::span<const Address>(chunks_), {first, end});
      send_unnamed(
          name, [&](WriteBatch& writer) { send(bases_for(batch, writer), Form::kChunk, writer); });
      if (end < chunks_.size())
        send_unnamed(name, [&](WriteBatch& writer) { send(batch, Form::kChunk, writer); });
    }

    // This counts on everything again, since the target's gc may have taken what had no name.
    WriteBatch writer(target_, {}, reuse());
    writer.deduplicator().set_scrub(
        {record.scrub_turn, chunks_.size() * kChunkSize, target_->backend->is_remote()});
    send(chunks_, Form::kChunk, writer);
    send(nodes_, Form::kNode, writer);
    // A name that is there already keeps its manifest, unless something had to be sent again.
    const bool changes_nothing =
        writer.new_bytes() == 0 && is_same(writer.log().find(name), record);
    const std::optional<AddManifest> manifest =
        changes_nothing ? std::nullopt : writer.put_manifest(record);
    record.stored_bytes = sent_bytes_ += writer.flush();
    progress_.report();
    const auto decide = [&](const FindName& find) {
      const std::optional<NameRecord> theirs = find(name);
      if (!options_.overwrite) refuse_to_replace(theirs, record);
      if (is_same(theirs, record)) {
        NameRecord scored = *theirs;  // With its own time, it keeps its place in its run.
        scored.meta = meta_after_push(*theirs, record, options_.overwrite);
        return scored.meta == theirs->meta ? NameChanges{} : NameChanges{{scored}};
      }
      NameChanges changes{{record}};
      if (name.space != kSnapshots) return changes;
      const auto is_later = [&](const NameRecord& other) { return order.is_later(other, record); };
      std::ranges::move(writer.log().query([&](Index& index) {
        return later_checkpoints(index.names(), name.text, is_later);
      }),
                        std::back_inserter(changes.set));
      return changes;
    };
    writer.committer().commit(quote(name.text), decide, manifest);
    return sent_bytes_;
  }

 private:
  Reuse reuse() const { return options_.verify ? Reuse::kVerified : Reuse::kTrusted; }

  /// Each is marked so that reading it recomputes its address.
  std::vector<std::optional<Location>> locate(std::span<const Address> addresses) {
    std::vector<std::optional<Location>> found(addresses.size());
    log_.locate_each(addresses, [&](std::size_t i, const Location* best) {
      if (best == nullptr) return;
      Location& location = found[i].emplace(*best);
      location.copy.is_suspect = true;
      if (!location.bases.empty()) location.bases.front().is_suspect = true;
    });
    return found;
  }

  /// For an object that is damaged or has moved. Throws what a load would.
  Bytes recover(const Address& address, Form form) {
    Bytes bytes;
    const auto keep = [&](std::size_t /*index*/, ByteSpan object, int /*worker*/) {
      bytes.assign(object.begin(), object.end());
    };
    objects_.fetch({&address, 1}, form, {keep});
    if (address == address_of(form, bytes)) return bytes;
    throw CorruptError("in the store " + quote(source_.backend->location()) + ", the object " +
                       address.hex().substr(0, 16) +
                       " has another's bytes; run check --deep on it");
  }

  Node node_at(const Address& address, const Location& location) {
    const auto bytes = unless_unreadable([&] { return readers_[0].fetch(address, location); });
    return bytes ? parse_node(*bytes) : parse_node(recover(address, Form::kNode));
  }

  void walk(const Address& root) {
    std::unordered_set<Address> seen = {root};
    std::vector<Address> found = {root};
    for (std::size_t next = 0; next < found.size();) {
      const std::size_t count = std::min(found.size() - next, kLookupBatch);
      for (const std::optional<Location>& location : locate({&found[next], count})) {
        const Address address = found[next++];
        // This throws for a lost node, whose children the target might lack though it has the node.
        if (!location) recover(address, Form::kChunk);
        if (!location || location->copy.slot.form == Form::kChunk) {
          chunks_.push_back(address);
          continue;
        }
        nodes_.push_back(address);
        for (const Address& child : node_at(address, *location).children) {
          if (seen.insert(child).second) found.push_back(child);
        }
      }
      progress_.advance(0);
    }
  }

  /// The whole copies of the chains of which the target has nothing. They go first, so that these
  /// deltas and later ones can stay deltas.
  std::vector<Address> bases_for(std::span<const Address> chunks, WriteBatch& writer) {
    std::vector<Address> bases;
    if (target_->options.compression == Compression::kNone) return bases;
    const auto locations = locate(chunks);
    for (std::size_t i = 0; i < chunks.size(); ++i) {
      if (!locations[i] || locations[i]->bases.empty()) continue;
      const std::size_t whole = locations[i]->bases.size();
      const auto is_missing = [&](std::size_t link) {
        const Address& address = locations[i]->address_at(link, chunks[i]);
        return writer.deduplicator().missing({&address, 1}, 0).front() != 0;
      };
      if (std::ranges::all_of(std::views::iota(std::size_t{0}, whole + 1), is_missing))
        bases.push_back(locations[i]->address_at(whole, chunks[i]));
    }
    return bases;
  }

  template <class Send>
  void send_unnamed(const Name& name, const Send& send_some) {
    WriteBatch writer(target_, {}, reuse());
    send_some(writer);
    sent_bytes_ += writer.flush();
    writer.committer().commit(quote(name.text),
                              [](const FindName& /*find*/) { return NameChanges{}; });
  }

  void send(std::span<const Address> addresses, Form form, WriteBatch& writer) {
    for (std::size_t first = 0; first < addresses.size(); first += kChunksPerCommit) {
      send_batch(slice(addresses, {first, std::min(addresses.size(), first + kChunksPerCommit)}),
                 form, writer);
    }
  }

  void send_batch(std::span<const Address> addresses, Form form, WriteBatch& writer) {
    constexpr std::size_t kObjectsPerTask = 32;
    const auto locations = locate(addresses);
    std::vector<std::uint8_t> is_left(addresses.size());
    parallel_ranges(
        addresses.size(), kObjectsPerTask, target_->options.threads,
        [&](IndexRange range, int worker) {
          const auto claimed = writer.deduplicator().claim(slice(addresses, range), worker);
          for (std::size_t i = range.begin; i < range.end; ++i) {
            if (claimed[i - range.begin] == 0) continue;
            is_left[i] = locations[i] && copy(addresses[i], *locations[i], writer, worker) ? 0 : 1;
          }
        });
    for (std::size_t i = 0; i < addresses.size(); ++i) {
      if (is_left[i] == 0) continue;
      writer.write({{{addresses[i], form, recover(addresses[i], form)}}}, 0);
    }
  }

  /// Returns false if that copy cannot be read.
  bool copy(const Address& address, const Location& location, WriteBatch& writer, int worker) {
    const auto object =
        unless_unreadable([&] { return readers_[worker].fetch_both(address, location); });
    if (!object) return false;
    const Slot& slot = location.copy.slot;
    std::optional<ParentChunk> base;
    std::size_t link = 0;
    while (!base && link < location.bases.size()) {
      base = writer.find_base(location.address_at(++link, address), address, worker);
    }
    if (base && link > 1) {
      const Bytes bytes = copy_of(object->decoded);
      merge({address, slot.form, bytes, slot.lineage->elements, base, base}, location.from(link),
            writer, worker);
    } else {
      writer.write_encoded({{address, slot}, object->stored}, object->decoded, base, worker);
    }
    progress_.advance(slot.size, worker);
    return true;
  }

  /// Where the target lacks some links of a chain, it gets one delta in their place.
  void merge(const PlainObject& object, Location base, WriteBatch& writer, int worker) {
    base.copy.is_suspect = true;
    writer.write({&object, 1}, worker, [&](std::size_t /*job*/) {
      return unless_unreadable([&] {
        const ByteSpan bytes = readers_[worker].fetch(object.base->address, base);
        return ConstBuffer{bytes.data(), bytes.size()};
      });
    });
  }

  const StoreContext& source_;
  std::shared_ptr<const StoreContext> target_;
  const PushOptions& options_;
  Progress& progress_;
  ObjectReader objects_;
  IndexedLog log_;
  PackReaders readers_;
  std::vector<Address> chunks_;
  std::vector<Address> nodes_;
  std::uint64_t sent_bytes_ = 0;
};

}  // namespace

std::vector<NameRecord> records_to_push(const std::shared_ptr<const StoreContext>& store,
                                        const PushOptions& options) {
  const std::string& prefix = options.prefix;
  IndexedLog log = store->open_log();
  std::vector<NameRecord> records = log.query([&](Index& index) {
    return names_under(index.names(), {options.space, prefix});
  });
  std::ranges::reverse(records);
  if (options.space == kSnapshots && prefix.ends_with('/')) {
    // An import of a folder keeps its other files in a snapshot under the folder's own name.
    const auto folder = log.find({kSnapshots, prefix.substr(0, prefix.size() - 1)});
    if (folder && !Snapshot({store, {}}, *folder).attachments().empty()) records.push_back(*folder);
  }
  const std::unordered_set<std::string> only(options.names.begin(), options.names.end());
  std::erase_if(records, [&](const NameRecord& record) {
    return !only.empty() && !only.contains(record.name.text);
  });
  return records;
}

PushResult push_names(const std::shared_ptr<const StoreContext>& source,
                      const std::shared_ptr<const StoreContext>& target,
                      const PushOptions& options) {
  target->check_writable();
  IndexedLog target_log = target->open_log();
  // Sending a snapshot again reads what it needs of suspect packs, and replaces what is bad.
  const bool may_be_hurt =
      target_log.query([](Index& index) { return index.head().suspect_packs > 0; });

  Progress progress(options.hooks);
  std::vector<std::pair<Name, bool>> names;  // With whether it is only sent again for that reason.
  for (const NameRecord& record : records_to_push(source, options)) {
    const std::optional<NameRecord> theirs = target_log.find(record.name);
    if (!options.overwrite) refuse_to_replace(theirs, record);
    const bool is_there = is_same(theirs, record) && !options.verify &&
                          theirs->meta == meta_after_push(*theirs, record, options.overwrite);
    if (is_there && !may_be_hurt) continue;
    names.emplace_back(record.name, is_there);
    progress.expect(record.logical_bytes);
  }
  if (names.empty()) return {};

  const SourceOrder order(*source);
  PushResult result;
  std::vector<std::string> hurt;
  std::string cause;
  for (const auto& [name, was_there] : names) {
    try {
      const std::uint64_t sent =
          SnapshotCopier(*source, target, options, progress).push(name, order);
      result.sent_bytes += sent;
      if (sent > 0 || !was_there) result.names.push_back(name.text);
    } catch (const NotFoundError&) {
      if (source->open_log().find(name)) throw;  // Otherwise it was pruned meanwhile.
    } catch (const CorruptError& error) {
      if (hurt.empty()) cause = error.what();
      hurt.push_back(name.text);
    }
  }
  if (hurt.empty()) return result;
  throw CorruptError(
      std::to_string(result.names.size()) + " pushed, but not " + quote(hurt.front()) +
      (hurt.size() > 1 ? " and " + std::to_string(hurt.size() - 1) + " more" : "") + ": " + cause);
}

}  // namespace tensorcas
