#include "store/read/object_finder.h"

namespace tensorcas {

std::vector<std::vector<Location>> ObjectFinder::locate(std::span<const Address> addresses) {
  if (rows_.empty()) return log_.locate(addresses);
  std::vector<std::vector<Location>> found(addresses.size());
  std::map<PackId, PackRef> unread;
  std::vector<std::size_t> without_bases;
  log_.query([&](Index& index) {
    std::map<PackId, std::optional<PackStatus>> packs;
    const auto status_of = [&](const PackId& id) -> const auto& {
      const auto [known, is_new] = packs.try_emplace(id);
      if (is_new) known->second = index.find_pack(id);
      return known->second;
    };
    const auto is_there = [&](Copy& copy) {
      const auto& status = status_of(copy.pack);
      copy.is_suspect = status && status->is_suspect;
      return status && status->is_live();
    };
    std::set<PackId> wanted;
    without_bases.clear();
    for (std::size_t i = 0; i < addresses.size(); ++i) {
      const auto row = rows_.find(addresses[i]);
      if (row == rows_.end() || !is_there(row->second.location.copy)) continue;
      auto& [address, location, packs_of_bases] = row->second;
      if (location.whole().slot.depth == 0 && std::ranges::all_of(location.bases, is_there)) {
        found[i] = {location};
        continue;
      }
      without_bases.push_back(i);
      wanted.insert(location.copy.pack);
      wanted.insert(packs_of_bases.begin(), packs_of_bases.end());
      for (const Copy& base : location.bases) wanted.insert(base.pack);
    }
    for (const PackId& id : wanted) {
      if (const auto& status = status_of(id); status && index.is_unread(*status))
        unread[id] = status->ref;
    }
    return true;
  });
  // Once the index knows those packs, it finds the rest of a long chain, and bases that gc has
  // moved.
  std::vector<PackRef> packs;
  for (const auto& [id, pack] : unread) packs.push_back(pack);
  log_.read_tables(packs);
  if (!without_bases.empty()) {
    log_.query([&](Index& index) {
      const auto is_live = [&](const Copy& copy) {
        return index.find_pack(copy.pack).value_or(PackStatus()).is_live();
      };
      for (const std::size_t i : without_bases) {
        found[i] = index.locations(addresses[i]);
        // If gc has retired a pack, its other copies may be in tables that are not read yet.
        std::erase_if(found[i],
                      [&](const Location& each) { return each.any_of(std::not_fn(is_live)); });
      }
      return true;
    });
  }

  std::vector<Address> rest;
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    if (found[i].empty()) rest.push_back(addresses[i]);
  }
  if (rest.empty()) return found;
  auto indexed = log_.locate(rest);
  auto next = indexed.begin();
  for (std::vector<Location>& locations : found) {
    if (locations.empty()) locations = std::move(*next++);
  }
  return found;
}

bool ObjectFinder::widen() {
  rows_.clear();
  log_.widen();
  return !std::exchange(is_wide_, true);
}

void ObjectFinder::expect_nodes(std::span<const Address> addresses) {
  // Beyond this the index is the better place, since it need not fit into memory.
  constexpr std::size_t kMostRows = std::size_t{1} << 21;
  if (!is_wide_ && addresses.size() == 1 && snapshot_ != addresses.front()) {
    const ManifestPages pages = log_.query([&](Index& index) {
      const bool knows_all = index.head().unread_tables + index.head().unread_bulk_tables == 0;
      return knows_all ? ManifestPages() : index.find_manifest(addresses.front());
    });
    if (!pages.empty()) {
      ManifestSection root = read_section(pages);
      snapshot_ = addresses.front();
      unread_parts_ = std::move(root.parts);
      unread_directory_ = std::move(root.directory);
      directory_.clear();
      take(root);
    }
  }
  for (const Address& address : addresses) {
    if (rows_.size() > kMostRows) widen();
    if (!is_wide_ && !rows_.contains(address)) read_parts_with(address);
  }
}

std::optional<Address> ObjectFinder::find_shard(const Address& sharded, const Box& box) {
  // A caller that is sharded another way would otherwise read the whole directory for nothing.
  constexpr int kMostUnknownBoxes = 4;
  if (!shards_.contains(sharded)) return std::nullopt;
  const Address key = shard_key(sharded, box);
  if (!shards_.contains(key) && unknown_boxes_ < kMostUnknownBoxes) read_parts_with(key);
  if (const auto shard = shards_.find(key); shard != shards_.end()) return shard->second;
  ++unknown_boxes_;
  return std::nullopt;
}

ManifestSection ObjectFinder::read_section(const ManifestPages& pages) {
  if (pages.empty()) return {};
  const auto read_page = [&](const ManifestPage& page) {
    if (const auto bytes =
            unless_damaged([&] { return readers_[0].fetch(page.address, {page.copy}); }))
      return *bytes;
    const std::vector<Location> moved = log_.locate({&page.address, 1}).front();
    if (moved.empty()) throw CorruptError("a page of a manifest is gone");
    return readers_[0].fetch(page.address, moved.front());
  };
  return unless_unreadable([&] {
           const Copy& first = pages.front().copy;
           const Copy& last = pages.back().copy;
           if (is_remote_ && first.pack == last.pack && first.slot.offset < last.slot.offset) {
             // One request then brings all pages, and the snapshot's new nodes, which lie just
             // before them and take less room.
             const std::uint64_t end = last.slot.offset + last.slot.stored_size;
             const std::uint64_t nodes =
                 std::max<std::uint64_t>(end - first.slot.offset, kChunkSize);
             const std::uint64_t begin =
                 first.slot.offset - std::min<std::uint64_t>(first.slot.offset, nodes);
             readers_[0].prefetch(first.pack, begin, end - begin);
           }
           return ManifestSection::from_pages(pages, read_page);
         })
      .value_or(ManifestSection());
}

void ObjectFinder::take(ManifestSection& section) {
  for (ManifestRow& row : section.rows) {
    if (!is_wide_) rows_.try_emplace(Address(row.address), std::move(row));
  }
  for (const auto& [key, storage] : section.shards) shards_.emplace(key, storage);
  for (const auto& [key, part] : section.entries) directory_.emplace(key, part);
}

void ObjectFinder::read_parts_with(const Address& key) {
  if (unread_directory_.empty()) return;
  const std::uint64_t word = key.first_word();
  ManifestSection entries =
      read_section(std::exchange(unread_directory_[word % unread_directory_.size()], {}));
  take(entries);
  std::vector<std::uint64_t> parts;
  for (auto [entry, end] = directory_.equal_range(word); entry != end; ++entry)
    parts.push_back(entry->second);
  for (const std::uint64_t part : parts) {
    if (part >= unread_parts_.size()) continue;
    for (const ManifestPages& pages : std::exchange(unread_parts_[part], {})) {
      ManifestSection section = read_section(pages);
      take(section);
    }
  }
}

}  // namespace tensorcas
