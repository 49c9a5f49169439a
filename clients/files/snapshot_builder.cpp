#include "clients/files/snapshot_builder.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "clients/files/bad_input.h"
#include "support/unless_damaged.h"
#include "tensorcas/display.h"

namespace tensorcas::files {
namespace {

std::unordered_map<std::string, Address> storages_by_label(const Store& store,
                                                           const std::string& name) {
  std::unordered_map<std::string, Address> storages;
  Snapshot snapshot = store.open(name);
  const std::vector<std::size_t> all = snapshot.all_entries();
  const std::vector<StoredTensor> tensors = snapshot.tensors(all);
  for (const std::size_t i : all)
    storages.emplace(to_string(snapshot.entries()[i].key), tensors[i].storage);
  const Recipe recipe = Recipe::of(snapshot).value_or(Recipe{});
  for (const FileRecipe& file : recipe.files) {
    for (const FileRecipe::StoredSegment& segment : file.segments)
      storages.emplace(segment.label, segment.storage);
  }
  return storages;
}

void read_glue(const File& file, std::span<const Gap> gaps, std::uint64_t offset,
               MutableByteSpan into) {
  for (auto gap = std::ranges::upper_bound(gaps, offset, {}, &Gap::in_glue) - 1; !into.empty();
       ++gap) {
    const std::uint64_t skip = offset - gap->in_glue;
    const std::size_t size = std::min<std::uint64_t>(into.size(), gap->size - skip);
    file.read(gap->offset + skip, into.first(size));
    into = into.subspan(size);
    offset += size;
  }
}

bool has_bytes_of(const fs::path& path, const FileRecipe& stored, Reader& reader) {
  const File file = reading_input([&] { return File::open(path); });
  bool is_equal = file.size() == stored.size;
  if (!is_equal) return false;
  rebuild(stored, reader, [&](std::uint64_t offset, ByteSpan bytes) {
    is_equal =
        is_equal &&
        std::ranges::equal(bytes, reading_input([&] { return file.read(offset, bytes.size()); }));
  });
  return is_equal;
}

}  // namespace

SnapshotBuilder::SnapshotBuilder(const Store& store, const std::optional<std::string>& parent,
                                 const Hooks& hooks)
    : store_(store), transaction_(store.begin(hooks, Reuse::kVerified)) {
  try {
    if (parent) parents_ = storages_by_label(store, *parent);
  } catch (const CorruptError&) {
    return;  // A parent only saves space.
  }
}

StorageSource SnapshotBuilder::source_for(const std::string& label, const DType& dtype,
                                          std::uint64_t size) const {
  const auto parent = parents_.find(label);
  return {{nullptr, size},
          dtype,
          parent != parents_.end() ? std::optional(parent->second) : std::nullopt};
}

std::vector<Address> SnapshotBuilder::put_fetched(std::span<const StorageSource> sources,
                                                  const FetchBytes& fetch) {
  // An exception would end the transaction, and with it the files that were added before.
  std::mutex mutex;
  std::string problem;
  std::vector<Address> storages = transaction_.put_storages(
      sources, [&](std::size_t index, std::uint64_t offset, MutableByteSpan into) {
        try {
          fetch(index, offset, into);
        } catch (const Error& error) {
          std::ranges::fill(into, std::byte{0});
          const std::lock_guard lock(mutex);
          problem = error.what();
        }
      });
  if (!problem.empty()) refuse_input(problem);
  return storages;
}

void SnapshotBuilder::join_rows(ParsedFile& parsed, const ReadSegment& read) {
  std::vector<StorageSource> sources;
  std::vector<std::map<std::uint64_t, std::size_t>> ranges;
  for (const FileTensor& tensor : parsed.tensors) {
    auto own = row_ranges_of(tensor, parsed.segments);
    if (own.empty()) continue;
    ranges.push_back(std::move(own));
    sources.push_back(
        source_for(to_string(tensor.key), tensor.layout.dtype, tensor.layout.extent()));
  }
  if (sources.empty()) return;
  const std::vector<Address> joined =
      put_fetched(sources, [&](std::size_t index, std::uint64_t offset, MutableByteSpan into) {
        for (auto next = std::prev(ranges[index].upper_bound(offset)); !into.empty(); ++next) {
          const Segment& segment = parsed.segments[next->second];
          const std::uint64_t skip = offset - next->first;
          const std::size_t size = std::min<std::uint64_t>(into.size(), segment.size - skip);
          read(segment, skip, into.first(size));
          into = into.subspan(size);
          offset += size;
        }
      });
  for (std::size_t i = 0; i < joined.size(); ++i) {
    for (const auto& [start, segment] : ranges[i]) {
      parsed.segments[segment].within = joined[i];
      parsed.segments[segment].skip = start;
    }
  }
}

SnapshotBuilder::Added SnapshotBuilder::add(const fs::path& source, const std::string& path) {
  const File file = reading_input([&] { return File::open(source); });
  ParsedFile parsed = reading_input([&] { return parse_file(file); });
  const std::shared_ptr<File> inflated = std::move(parsed.inflated);
  const auto read = [&](const Segment& segment, std::uint64_t offset, MutableByteSpan into) {
    (segment.is_inflated ? *inflated : file).read(segment.offset + offset, into);
  };
  join_rows(parsed, read);
  std::vector<Address> storages = put_file(file, parsed.format, parsed.segments, path, read);
  return finish(std::move(parsed), std::move(storages), read);
}

SnapshotBuilder::Added SnapshotBuilder::add(const fs::path& folder, ParsedFiles files) {
  // There may be more files than a process can keep open.
  const auto read = [&](const Segment& segment, std::uint64_t offset, MutableByteSpan into) {
    File::open(folder / files.paths[segment.file]).read(segment.offset + offset, into);
  };
  join_rows(files.parsed, read);
  std::vector<Address> storages;
  for (std::size_t i = 0; i < files.paths.size(); ++i) {
    const File file = reading_input([&] { return File::open(folder / files.paths[i]); });
    const auto own = std::ranges::equal_range(files.parsed.segments, i, {}, &Segment::file);
    const auto read_own = [&](const Segment& segment, std::uint64_t offset, MutableByteSpan into) {
      file.read(segment.offset + offset, into);
    };
    std::ranges::copy(put_file(file, files.parsed.format, own, files.paths[i], read_own),
                      std::back_inserter(storages));
  }
  return finish(std::move(files.parsed), std::move(storages), read);
}

SnapshotBuilder::Added SnapshotBuilder::finish(ParsedFile parsed, std::vector<Address> storages,
                                               const ReadSegment& read) {
  for (FileTensor& tensor : parsed.tensors) {
    if (tensor.shards.empty()) continue;
    const std::optional<Address>& joined = parsed.segments[tensor.shards.front().segment].within;
    tensor.segment = storages.size();
    storages.push_back(
        joined ? *joined : put_shards_of(tensor, parsed.segments, storages, read, transaction_));
  }
  const std::uint32_t first_group = std::exchange(groups_, groups_ + storages.size());
  return Added{std::move(parsed), std::move(storages), first_group};
}

std::vector<Address> SnapshotBuilder::put_file(const File& file, Format format,
                                               std::span<const Segment> segments,
                                               const std::string& path, const ReadSegment& read) {
  FileRecipe recipe{path,         format, file.size(), file.modified_ns(), file.is_executable(),
                    file.access()};
  std::vector<StorageSource> sources;
  std::vector<std::size_t> in_place;
  for (const Segment& segment : segments) {
    if (!segment.is_inflated && segment.size > 0) in_place.push_back(sources.size());
    sources.push_back(source_for(segment.label, segment.dtype, segment.within ? 0 : segment.size));
  }
  std::ranges::sort(in_place, {}, [&](std::size_t i) { return segments[i].offset; });
  for (const std::size_t i : in_place)
    recipe.segments.push_back({segments[i].offset, segments[i].size, segments[i].label});
  const std::vector<Gap> gaps = gaps_of(recipe);
  sources.push_back({{nullptr, gaps.empty() ? 0 : gaps.back().in_glue + gaps.back().size}});

  const auto fetch = [&](std::size_t index, std::uint64_t offset, MutableByteSpan into) {
    if (index == segments.size()) return read_glue(file, gaps, offset, into);
    read(segments[index], offset, into);
  };
  const auto refuse_if_changed = [&] {
    if (file.has_changed())
      refuse_input("it changed while it was being read; import it when it is finished");
  };
  std::vector<Address> storages;
  try {
    storages = put_fetched(sources, fetch);
  } catch (const BadInput&) {
    refuse_if_changed();  // That is then the cause.
    throw;
  }
  refuse_if_changed();

  recipe.glue = storages.back();
  for (std::size_t i = 0; i < in_place.size(); ++i) {
    const Segment& segment = segments[in_place[i]];
    recipe.segments[i].storage = segment.within.value_or(storages[in_place[i]]);
    if (segment.within) recipe.segments[i].skip = segment.skip;
  }
  recipe_.files.push_back(std::move(recipe));
  storages.pop_back();
  return storages;
}

Bytes SnapshotBuilder::use_all(const Added& added) {
  for (const FileTensor& tensor : added.parsed.tensors) use(added, tensor);
  return added.parsed.structure;
}

Bytes SnapshotBuilder::use_weights(const std::map<std::string, std::string>& weight_map,
                                   const std::map<std::string, Added>& weights) {
  ParsedFile nothing;
  nothing.make_opaque("it is a folder with no model of its own");
  if (weights.empty()) return nothing.structure;
  if (weight_map.empty()) return use_all(weights.begin()->second);
  std::vector<std::pair<const Added*, const FileTensor*>> mapped;
  std::map<std::string, std::string> homes = weight_map;  // It may have left some out.
  for (const auto& [shard, added] : weights) {
    for (const FileTensor& tensor : added.parsed.tensors) {
      if (tensor.key.size() == 1 && !tensor.has_state &&
          homes.emplace(to_string(tensor.key), shard).first->second == shard)
        mapped.emplace_back(&added, &tensor);
    }
  }
  if (mapped.size() != homes.size()) {
    nothing.make_opaque("its shards do not hold a plain tensor for every key that its index names");
    return nothing.structure;
  }
  for (const auto& [added, tensor] : mapped) use(*added, *tensor);
  return {};
}

void SnapshotBuilder::use(const Added& added, const FileTensor& tensor) {
  entries_.push_back({tensor.key,
                      {},
                      added.first_group + static_cast<std::uint32_t>(tensor.segment),
                      tensor.device});
  tensors_.push_back({tensor.layout, added.storages[tensor.segment]});
}

/// A newer release may find tensors in a file that an older one stored whole. It then cuts the same
/// bytes in other places, or makes a snapshot of them.
Recipe::Losses SnapshotBuilder::losses_from(const Recipe& old, Reader& reader,
                                            const fs::path& source) const {
  const auto is_kept = [&](const std::string& path) {
    const auto theirs = std::ranges::find(old.files, path, &FileRecipe::path);
    if (theirs == old.files.end() || old.is_folder != recipe_.is_folder) return false;
    const auto ours = std::ranges::find(recipe_.files, path, &FileRecipe::path);
    const auto member = recipe_.members.find(path);
    const bool is_cut_anew =
        ours != recipe_.files.end()
            ? theirs->segments.empty() != ours->segments.empty() || ours->format == Format::kArchive
            : member != recipe_.members.end() && member->second != Address{};
    const auto compare = [&] {
      return has_bytes_of(old.is_folder ? source / path : source, *theirs, reader);
    };
    // Damage in one file must not leave the snapshot's others open to being replaced.
    return is_cut_anew && unless_damaged(compare).value_or(false);
  };
  Recipe::Losses losses = recipe_.losses_from(old);
  std::erase_if(losses.gone, is_kept);
  std::erase_if(losses.changed, is_kept);
  return losses;
}

std::vector<Address> SnapshotBuilder::check_replacement(const std::string& name,
                                                        const fs::path& source,
                                                        bool overwrite) const {
  if (!store_.contains(name)) return {};
  std::string loss = "something else";
  try {
    Snapshot snapshot = open_exactly(store_, name);
    if (std::optional<Recipe> old = Recipe::of(snapshot)) {
      const auto [gone, changed] = losses_from(*old, snapshot.reader(), source);
      const std::size_t count = gone.size() + changed.size();
      old->replaces.push_back(snapshot.record().address);
      if (count == 0)
        return old->is_folder == recipe_.is_folder ? old->replaces : std::vector<Address>();
      loss = gone.empty() ? "another version of " + quote(changed.front())
                          : quote(gone.front()) + ", which this import lacks";
      if (count > 1) loss += ", and " + std::to_string(count - 1) + " more";
    }
  } catch (const CorruptError&) {
    return {};  // It can give no file back, and importing again is how it heals.
  }
  if (overwrite) return {};
  refuse_input<InvalidArgumentError>("the snapshot " + quote(name) + " holds " + loss +
                                     "; that would be lost, so choose another name, or " +
                                     kHowToOverwrite);
}

Address SnapshotBuilder::put(ByteSpan structure) {
  const Address recipe = transaction_.put_node(recipe_.node());
  return put_snapshot(transaction_, structure, entries_, tensors_, {&recipe, 1});
}

std::uint64_t SnapshotBuilder::size_of_files() const {
  std::uint64_t size = 0;
  for (const FileRecipe& file : recipe_.files) size += file.size;
  return size;
}

Address SnapshotBuilder::replace(const std::string& name, ByteSpan structure,
                                 const std::string& meta, const std::vector<Name>& removed) {
  const NameRecord record{.name = {kSnapshots, name},
                          .address = put(structure),
                          .logical_bytes = size_of_files(),
                          .meta = meta};
  transaction_.commit([&](const FindName& /*find*/) { return NameChanges{{record}, removed}; });
  return record.address;
}

NameRecord SnapshotBuilder::commit(const std::string& name, const fs::path& source,
                                   ByteSpan structure, bool overwrite) {
  // The same files get another address when their times or permissions change, or when a newer
  // release reads more of them. If nothing has changed, the address stays.
  const std::vector<Address> covered = check_replacement(name, source, overwrite);
  if (!covered.empty()) recipe_.replaces.assign(covered.begin(), covered.end() - 1);
  NameRecord record{{kSnapshots, name}, put(structure)};
  if (!covered.empty() && record.address != covered.back()) {
    recipe_.replaces = covered;
    record.address = put(structure);
  }
  record.logical_bytes = size_of_files();
  const std::optional<NameRecord> pin = store_.find({kPins, name});
  if (pin && pin->address != record.address) {
    refuse_input<InvalidArgumentError>(quote(name) + " is pinned, so it was not replaced; use " +
                                       "another name, or unpin it first");
  }
  // The scores that were given to these files stay.
  if (const auto before = covered.empty() ? std::nullopt : store_.find(record.name))
    record.meta = before->meta;
  return transaction_.commit(std::move(record));
}

}  // namespace tensorcas::files
