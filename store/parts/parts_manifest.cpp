#include "store/parts/parts_manifest.h"

namespace tensorcas {

void PartsManifest::add_part(const Receipt& receipt) {
  if (!is_wanted_) return;
  root_.rows.insert(root_.rows.end(), receipt.shared.rows.begin(), receipt.shared.rows.end());
  root_.parts.push_back({receipt.section});
  parts_.emplace_back();
}

void PartsManifest::add_shard(const Address& sharded, const Box& box, const Address& storage,
                              std::size_t part) {
  if (!is_wanted_) return;
  // The root lists each sharded storage under its own address.
  if (root_.shards.empty() || root_.shards.back().key != sharded)
    root_.shards.push_back({sharded, sharded});
  const Address key = shard_key(sharded, box);
  parts_[part].shards.push_back({key, storage});
  entries_.push_back({key.first_word(), part});
  entries_.push_back({storage.first_word(), part});
}

void PartsManifest::put_into(ManifestWriter& writer) {
  constexpr std::size_t kEntriesInASection = 3000;
  if (!is_wanted_) return;
  // Equal shards, such as those of zeros, need only one of the parts that have them.
  std::ranges::stable_sort(entries_, {}, &ManifestSection::DirectoryEntry::key);
  const auto repeats = std::ranges::unique(entries_, {}, &ManifestSection::DirectoryEntry::key);
  entries_.erase(repeats.begin(), repeats.end());

  std::vector<ManifestSection> directory((entries_.size() + kEntriesInASection - 1) /
                                         kEntriesInASection);
  for (const auto& entry : entries_)
    directory[entry.key % directory.size()].entries.push_back(entry);
  for (const ManifestSection& section : directory) root_.directory.push_back(writer.put(section));
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    if (!parts_[i].shards.empty()) root_.parts[i].push_back(writer.put(parts_[i]));
  }
  writer.start_from(std::move(root_));
}

}  // namespace tensorcas
