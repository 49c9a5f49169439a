#include "tensorcas/snapshot.h"

#include <memory_resource>
#include <numeric>
#include <unordered_map>

#include "store/format/node_kinds.h"
#include "support/large_vector.h"
#include "support/layouts.h"

namespace tensorcas {

Snapshot::Snapshot(Reader reader, NameRecord record)
    : reader_(std::move(reader)), record_(std::move(record)) {
  StoredSnapshot stored = parse_snapshot(reader_.node(record_.address));
  structure_ = stored.structure;
  entries_ = std::move(stored.entries);
  attachments_ = std::move(stored.attachments);
}

std::vector<std::size_t> Snapshot::all_entries() const {
  std::vector<std::size_t> all(entries_.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

std::vector<std::size_t> Snapshot::sound_entries() {
  std::vector<std::size_t> sound;
  Bytes window;
  for (const std::size_t entry : all_entries()) {
    try {
      const auto [layout, storage] = tensors({&entry, 1}).front();
      for (std::uint64_t done = 0; done < layout.extent(); done += window.size()) {
        window.resize(std::min<std::uint64_t>(layout.extent() - done, 64 * kChunkSize));
        reader_.read({{{storage, layout.offset + done, {window.data(), window.size()}}}});
      }
      sound.push_back(entry);
    } catch (const CorruptError&) {
      continue;
    }
  }
  return sound;
}

Bytes Snapshot::structure() {
  check_snapshot_size(0, parse_storage(reader_.node(structure_)).size);
  return reader_.read_storage(structure_);
}

std::vector<StoredTensor> Snapshot::tensors(std::span<const std::size_t> entries) {
  std::vector<Address> addresses;
  reserve_large(addresses, entries.size());
  for (const std::size_t entry : entries) {
    if (entry >= entries_.size()) {
      throw InvalidArgumentError("the snapshot has no entry " + std::to_string(entry));
    }
    addresses.push_back(entries_[entry].tensor);
  }
  std::vector<StoredTensor> tensors;
  reserve_large(tensors, addresses.size());
  for (const Node& node : reader_.nodes(addresses)) tensors.push_back(parse_tensor(node));
  return tensors;
}

std::vector<Region> Snapshot::plan(std::span<const std::size_t> entries) {
  std::vector<StoredTensor> stored = tensors(entries);
  std::vector<Region> regions;
  reserve_large(regions, entries.size());
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::unordered_map<std::uint32_t, std::size_t> region_of_group(entries.size(), &memory);
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const auto [found, is_new] =
        region_of_group.try_emplace(entries_[entries[i]].alias_group, regions.size());
    if (is_new) regions.push_back({stored[i].storage});
    Region& region = regions[found->second];
    if (region.storage != stored[i].storage) {
      throw CorruptError(
          "a snapshot is damaged: tensors that share memory have different storages");
    }
    region.members.push_back({entries[i], std::move(stored[i].layout)});
  }
  std::vector<Layout*> layouts;
  for (Region& region : regions) {
    layouts.clear();
    for (Region::Member& member : region.members) layouts.push_back(&member.layout);
    const ByteRange range = trim(layouts);
    region.offset = range.offset;
    region.size = range.size;
  }
  return regions;
}

}  // namespace tensorcas
