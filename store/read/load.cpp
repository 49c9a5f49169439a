#include "store/read/load.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "store/device/gpu.h"
#include "store/runs/history.h"
#include "support/aligned_buffer.h"
#include "support/layouts.h"
#include "support/text.h"
#include "tensorcas/follow.h"

namespace tensorcas {
namespace {

[[noreturn]] void refuse_key(const Snapshot& snapshot, const KeyPath& key) {
  std::vector<std::string> known;
  for (const Entry& entry : snapshot.entries()) known.push_back(to_string(entry.key));
  throw NotFoundError(fmt::format("{} has no tensor {}{}", quote(snapshot.record().name.text),
                                  quote(to_string(key)), suggest(to_string(key), known)));
}

/// The entries whose keys start with one of these, or all entries if there is none.
std::vector<std::size_t> select(const Snapshot& snapshot, const std::vector<KeyPath>& keys) {
  if (keys.empty()) return snapshot.all_entries();
  std::map<KeyPath, bool> is_found;
  for (const KeyPath& key : keys) is_found.emplace(key, false);
  std::vector<std::size_t> selected;
  KeyPath prefix;
  for (std::size_t i = 0; i < snapshot.entries().size(); ++i) {
    bool is_wanted = false;
    for (prefix = snapshot.entries()[i].key;; prefix.pop_back()) {
      if (const auto key = is_found.find(prefix); key != is_found.end())
        is_wanted = key->second = true;
      if (prefix.empty()) break;
    }
    if (is_wanted) selected.push_back(i);
  }
  for (const KeyPath& key : keys) {
    if (!is_found[key]) refuse_key(snapshot, key);
  }
  return selected;
}

std::vector<std::size_t> match(const Snapshot& snapshot, std::span<const TensorToFill> tensors) {
  std::map<KeyPath, std::size_t> positions;
  for (std::size_t i = 0; i < snapshot.entries().size(); ++i) {
    positions.emplace(snapshot.entries()[i].key, i);
  }
  std::vector<std::size_t> matched;
  for (const TensorToFill& target : tensors) {
    const auto found = positions.find(target.key);
    if (found == positions.end()) refuse_key(snapshot, target.key);
    matched.push_back(found->second);
  }
  return matched;
}

void check_fillable(const TensorToFill& target, const Layout& saved) {
  const auto& [layout, storage] = target.tensor;
  check_buffer(storage.data, storage.size);
  check_bounds(target.key, layout, storage.size);
  const auto refuse = [&](const std::string& reason) {
    throw InvalidArgumentError(fmt::format("cannot load into {}: {}; nothing was written",
                                           quote(to_string(target.key)), reason));
  };
  if (layout.dtype != saved.dtype || layout.shape != saved.shape) {
    refuse(fmt::format("it is {}, and the saved one is {}", describe(layout), describe(saved)));
  }
  if (!layout.has_same_bytes_as(saved) &&
      (!storage.device.is_cpu() || layout.conjugated != saved.conjugated ||
       layout.negated != saved.negated)) {
    refuse("its strides or flags are not the saved ones, so use load() and copy the result");
  }
}

/// Of reads into the same memory, as for tied weights, it keeps the last. What then shares memory
/// with no other read may be patched.
void mark_those_apart(std::vector<StorageRead>& reads) {
  using Place = std::pair<Device, std::uintptr_t>;
  std::map<std::pair<Place, std::uint64_t>, StorageRead> distinct;
  for (const StorageRead& read : reads) {
    const Place begin(read.into.device, reinterpret_cast<std::uintptr_t>(read.into.data));
    distinct[{begin, read.into.size}] = read;
  }
  reads.clear();
  Place furthest;
  for (const auto& [extent, read] : distinct) {
    const auto& [begin, size] = extent;
    const bool is_apart = begin >= furthest;
    if (!is_apart) reads.back().may_be_held = false;
    reads.emplace_back(read).may_be_held = is_apart;
    furthest = std::max(furthest, Place(begin.first, begin.second + size));
  }
}

/// Checks the tensors. Returns the reads that go straight into them, and the positions of those
/// that have other strides than the saved ones.
std::pair<std::vector<StorageRead>, std::vector<std::size_t>> plan_filling(
    std::span<const TensorToFill> tensors, std::span<const StoredTensor> saved) {
  std::vector<StorageRead> direct;
  std::vector<std::size_t> restrided;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    check_fillable(tensors[i], saved[i].layout);
    const auto& [layout, storage] = tensors[i].tensor;
    if (!layout.has_same_bytes_as(saved[i].layout)) {
      restrided.push_back(i);
    } else if (layout.extent() > 0) {
      direct.push_back({saved[i].storage,
                        saved[i].layout.offset,
                        {static_cast<std::byte*>(storage.data) + layout.offset, layout.extent(),
                         storage.device, storage.stream}});
    }
  }
  mark_those_apart(direct);
  return {std::move(direct), std::move(restrided)};
}

std::shared_ptr<void> allocate(std::uint64_t size, Device device) {
  if (size == 0) return nullptr;
  if (!device.is_cpu()) return allocate_on_gpu(size, device);
  const auto memory = std::make_shared<AlignedBuffer>(size);
  return {memory, memory->data()};
}

}  // namespace

Snapshot open_checkpoint(const StoreContext& context, Reader reader, const std::string& name) {
  const auto members_now = [&] {
    return context.open_log().query(
        [&](Index& index) { return snapshots_of(index.names(), name); });
  };
  NameRecord record;
  try {
    record = reader.resolve({kSnapshots, name});
  } catch (const NotFoundError&) {
    const std::vector<NameRecord> members = members_now();
    if (members.empty()) throw;
    if (const auto weights = weights_among(members, name))
      return open_checkpoint(context, std::move(reader), *weights);
    std::string listed;
    for (const NameRecord& member : members) {
      const bool was_just_saved = member.name.text == name;
      if (was_just_saved) return open_checkpoint(context, std::move(reader), name);
      if (listed.size() < 200) listed += (listed.empty() ? "" : ", ") + quote(member.name.text);
    }
    throw NotFoundError(quote(name) + " is a folder of snapshots; name one, such as " + listed);
  }
  Snapshot snapshot(std::move(reader), std::move(record));
  const bool is_import_without_tensors =
      snapshot.entries().empty() && !snapshot.attachments().empty();
  if (!is_import_without_tensors) return snapshot;
  // It is a folder whatever its name, as the copy of a trainer's checkpoint is.
  std::vector<NameRecord> members = context.open_log().query([&](Index& index) {
    return index.names().starting_with({kSnapshots, name + '/'});
  });
  members.push_back(snapshot.record());
  if (const auto weights = weights_among(std::move(members), name))
    return open_checkpoint(context, std::move(snapshot.reader()), *weights);
  return snapshot;
}

std::vector<LoadedTensor> load_tensors(Snapshot snapshot, const LoadOptions& options) {
  std::vector<std::size_t> selected = select(snapshot, options.keys);
  if (options.skip_damaged) {
    const std::vector<std::size_t> sound = snapshot.sound_entries();
    std::erase_if(selected, [&](std::size_t i) { return !std::ranges::binary_search(sound, i); });
  }
  std::vector<LoadedTensor> loaded(selected.size());
  std::vector<StorageRead> reads;
  for (Region& region : snapshot.plan(selected)) {
    const std::shared_ptr<void> memory = allocate(region.size, options.device);
    const MutableBuffer buffer{memory.get(), region.size, options.device, options.stream};
    reads.push_back({region.storage, region.offset, buffer, /*untouched=*/true});
    for (auto& [entry, layout] : region.members) {
      const auto position = std::lower_bound(selected.begin(), selected.end(), entry);
      loaded[position - selected.begin()] = {
          snapshot.entries()[entry].key, {std::move(layout), buffer}, memory};
    }
  }
  snapshot.reader().read(reads);
  return loaded;
}

std::uint64_t fill_tensors(Snapshot snapshot, std::span<const TensorToFill> tensors) {
  const std::vector<StoredTensor> saved = snapshot.tensors(match(snapshot, tensors));
  const auto [direct, restrided] = plan_filling(tensors, saved);
  snapshot.reader().read(direct);

  for (const std::size_t i : restrided) {
    Layout layout = saved[i].layout;
    const AlignedBuffer copy(layout.extent());
    const StorageRead read{
        saved[i].storage, std::exchange(layout.offset, 0), {copy.data(), layout.extent()}};
    snapshot.reader().read({&read, 1});
    copy_values(layout, copy.data(), tensors[i].tensor.layout, tensors[i].tensor.storage.data);
  }
  return snapshot.reader().read_bytes();
}

Patch prepare_to_fill(Snapshot snapshot, std::span<const TensorToFill> tensors) {
  const auto [direct, restrided] =
      plan_filling(tensors, snapshot.tensors(match(snapshot, tensors)));
  if (!restrided.empty()) {
    throw InvalidArgumentError(
        fmt::format("cannot follow into {}; give it the strides that were saved",
                    quote(to_string(tensors[restrided.front()].key))));
  }
  return snapshot.reader().prepare(direct);
}

}  // namespace tensorcas
