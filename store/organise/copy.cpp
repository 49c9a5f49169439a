// Gives snapshots new names: a copy of all or part of them, or a rename.

#include <map>

#include "store/organise/places.h"
#include "store/organise/selection.h"
#include "store/runs/history.h"
#include "store/write/put_snapshot.h"
#include "store/write/write_batch.h"
#include "tensorcas/display.h"

namespace tensorcas {
namespace {

/// The plan of one copy or rename, on one state of the log.
class Naming {
 public:
  /// The sources come oldest first, and their names start with `root`.
  Naming(IndexedLog& log, std::vector<NameRecord> sources, const std::string& root,
         const std::string& target)
      : log_(log), root_(root), target_(without_final_slash(target)) {
    const bool is_one_snapshot = sources.size() == 1 && sources.front().name.text == root;
    if (is_one_snapshot && target_ != target) {
      throw InvalidArgumentError(quote(target) + " is a folder, and " + quote(root) +
                                 " is one snapshot; give the whole new name");
    }
    if (is_url(target)) {
      throw InvalidArgumentError(
          "the new name is a URL, but a copy or a rename stays within one store; use push to copy "
          "to another store");
    }
    check_name({kSnapshots, target_});
    for (NameRecord& record : sources) {
      const Name source = record.name;
      sources_.insert(source.text);
      record.name.text = target_ + source.text.substr(root.size());
      check_name(record.name);
      records_.push_back({std::move(record), source});
    }
    for (const std::string& name : new_names()) {
      if (sources_.contains(name)) refuse_overlap(name);
    }
  }

  std::vector<std::string> new_names() const {
    std::vector<std::string> names;
    for (const PlacedRecord& each : records_) names.push_back(each.record.name.text);
    return names;
  }

  /// A copy is the newest of its run, as a save would be. But a copy such as "run/best" must not
  /// come to pass for the latest of its source's folder, so that checkpoint is then set again.
  std::vector<Change> copy(const CopyOptions& options) const {
    std::vector<Change> changes = set_names(clear_the_way(options), /*keeps_places=*/false);
    std::vector<NameRecord> latest =
        log_.query([&](Index& index) { return latest_to_keep(index.names()); });
    for (; !latest.empty(); latest.pop_back()) changes.emplace_back(SetName{latest.back()});
    return changes;
  }

  std::vector<Change> rename(const CopyOptions& options) const {
    std::set<std::string> leaving = clear_the_way(options);
    leaving.insert(sources_.begin(), sources_.end());
    std::vector<Change> changes = set_names(leaving, /*keeps_places=*/true);
    for (const auto& [record, source] : records_) {
      std::optional<NameRecord> pin = log_.find({kPins, source.text});
      if (!pin) continue;
      changes.emplace_back(RemoveName{pin->name});
      pin->name.text = record.name.text;
      changes.emplace_back(SetName{std::move(*pin)});
    }
    return changes;
  }

 private:
  [[noreturn]] void refuse_overlap(const std::string& name) const {
    throw InvalidArgumentError(quote(name) + " belongs to both " + quote(root_) + " and " +
                               quote(target_) + "; choose a target apart from the source");
  }

  /// Returns the names to remove. A checkpoint's folder is replaced whole, so that it never holds a
  /// new model beside an old optimizer.
  std::set<std::string> clear_the_way(const CopyOptions& options) const {
    std::set<std::string> wholes;
    for (const std::string& name : new_names()) {
      const std::string checkpoint = place_of(name).checkpoint;
      wholes.insert(checkpoint.size() < target_.size() ? name : checkpoint);
    }
    std::set<std::string> taken = log_.query([&](Index& index) {
      std::set<std::string> names;
      for (const std::string& whole : wholes) {
        for (const NameRecord& each : snapshots_of(index.names(), whole))
          names.insert(each.name.text);
      }
      return names;
    });
    for (const std::string& name : taken) {
      if (sources_.contains(name)) refuse_overlap(name);
      if (options.overwrite) continue;
      throw InvalidArgumentError(
          quote(name) + " exists; choose another name, or use --overwrite (overwrite=True)");
    }
    for (const std::string& name : new_names()) taken.erase(name);
    return taken;
  }

  std::vector<Change> set_names(const std::set<std::string>& leaving, bool keeps_places) const {
    std::vector<Change> changes;
    for (const std::string& name : leaving) changes.emplace_back(RemoveName{{kSnapshots, name}});
    const std::vector<Change> settings = log_.query([&](Index& index) {
      const std::optional<NameRecord> host = checkpoint_to_join(index.names());
      if (keeps_places && !host) return set_in_place(index.names(), records_, leaving);
      std::vector<Change> appended;
      for (const PlacedRecord& each : records_) {
        SetName set{each.record};
        if (host) set.record.saved_at_ns = host->saved_at_ns;
        appended.emplace_back(std::move(set));
      }
      return appended;
    });
    changes.insert(changes.end(), settings.begin(), settings.end());
    return changes;
  }

  /// Its snapshots, newest first.
  std::vector<NameRecord> latest_to_keep(NameIndex names) const {
    const RunPlace place = place_of(target_);
    if (place.folder() != place_of(root_).folder()) return {};
    const std::optional<std::string> latest = latest_checkpoint(names, place.folder());
    if (!latest || place_of(*latest).run == place.run || latest->starts_with(target_ + '/'))
      return {};
    return snapshots_of(names, *latest);
  }

  /// What arrives in the folder of another checkpoint takes that one's time, as a save does.
  std::optional<NameRecord> checkpoint_to_join(NameIndex names) const {
    const std::string checkpoint = place_of(target_).checkpoint;
    if (checkpoint == target_ || checkpoint == place_of(root_).checkpoint) return std::nullopt;
    return newest_snapshot_of(names, checkpoint);
  }

  IndexedLog& log_;
  std::string root_;
  std::string target_;
  std::set<std::string> sources_;
  std::vector<PlacedRecord> records_;
};

/// As a save counts them: the memory that the tensors span, with what they share counted once.
std::uint64_t logical_size_of(const Extract& extract) {
  std::map<std::uint32_t, std::pair<std::uint64_t, std::uint64_t>> spans;
  for (std::size_t i = 0; i < extract.entries.size(); ++i) {
    const Layout& layout = extract.tensors[i].layout;
    if (layout.extent() == 0) continue;
    auto& [begin, end] =
        spans.try_emplace(extract.entries[i].alias_group, UINT64_MAX, 0).first->second;
    begin = std::min(begin, layout.offset);
    end = std::max(end, layout.offset + layout.extent());
  }
  std::uint64_t size = 0;
  for (const auto& [group, span] : spans) size += span.second - span.first;
  return size;
}

void hold_storages(WriteBatch& batch, const Extract& extract) {
  if (extract.entries.size() != extract.tensors.size())
    throw InvalidArgumentError("a snapshot needs one tensor for each entry");
  std::vector<Address> storages;
  for (const StoredTensor& tensor : extract.tensors) storages.push_back(tensor.storage);
  if (std::ranges::count(batch.deduplicator().missing(storages, 0), 0) == std::ssize(storages))
    return;
  throw CorruptError("the store lacks a tensor of " + quote(extract.source.name.text) +
                     "; run check to see what is hurt, and copy the other parts");
}

NameChanges as_name_changes(std::vector<Change> changes) {
  NameChanges names;
  for (Change& change : changes) {
    if (auto* set = std::get_if<SetName>(&change)) names.set.push_back(std::move(set->record));
    if (auto* remove = std::get_if<RemoveName>(&change)) names.removed.push_back(remove->name);
  }
  return names;
}

}  // namespace

std::vector<std::string> copy_names(const SharedContext& store, const std::string& source,
                                    const std::string& target, const CopyOptions& options) {
  store->check_writable();
  const Selection selection(store, source);
  IndexedLog log = store->open_log();
  std::vector<std::string> names;
  log.commit([&] {
    std::vector<NameRecord> records = selection.records(log);
    for (NameRecord& record : records) record.stored_bytes = 0;
    const Naming naming(log, std::move(records), selection.root(), target);
    names = naming.new_names();
    return naming.copy(options);
  });
  return names;
}

std::vector<std::string> rename_names(const SharedContext& store, const std::string& source,
                                      const std::string& target, const CopyOptions& options) {
  store->check_writable();
  const Selection selection(store, source);
  IndexedLog log = store->open_log();
  std::vector<std::string> names;
  log.commit([&] {
    const Naming naming(log, selection.records(log), selection.root(), target);
    names = naming.new_names();
    return naming.rename(options);
  });
  return names;
}

std::vector<std::string> copy_extract(const SharedContext& store, Extract extract,
                                      const std::string& target, const CopyOptions& options) {
  WriteBatch batch(store, {}, Reuse::kTrusted);
  const Name& source = extract.source.name;
  const std::uint64_t logical_bytes = logical_size_of(extract);
  Address address;
  std::uint64_t stored_bytes = 0;
  const auto decide = [&](const FindName& find) {
    std::optional<NameRecord> record = find(source);
    // Only the source's name keeps gc from the chunks.
    if (!record || record->address != extract.source.address) {
      throw ConflictError(quote(source.text) +
                          " was removed or replaced while it was being copied; copy it again");
    }
    record->address = address;
    record->logical_bytes = logical_bytes;
    record->stored_bytes = stored_bytes;
    return as_name_changes(Naming(batch.log(), {*record}, source.text, target).copy(options));
  };
  decide([&](const Name& name) { return batch.log().find(name); });  // To refuse before writing.

  hold_storages(batch, extract);
  address = put_snapshot_nodes(batch, extract.structure, extract.entries, extract.tensors, {});
  stored_bytes = batch.flush();
  batch.committer().commit(quote(target), decide);
  return {target};
}

}  // namespace tensorcas
