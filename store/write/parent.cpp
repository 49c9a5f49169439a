#include "store/write/parent.h"
#include "store/runs/history.h"

namespace tensorcas {

void with_parent(WriteBatch& batch, const Name& child, const std::optional<std::string>& parent,
                 std::multimap<KeyPath, std::size_t> keys,
                 const std::function<void(std::span<const ParentTensor>, Reader&)>& link) {
  if (keys.empty() || parent == "" || batch.store().options.compression == Compression::kNone)
    return;
  const auto record = batch.log().query([&](Index& index) {
    return parent ? index.find_name({kSnapshots, *parent})
                  : default_parent(index.names(), child.text);
  });
  if (!record) return;
  unless_unreadable([&] {
    Snapshot snapshot(batch.reader(), *record);
    std::vector<ParentTensor> pairs;
    std::vector<std::size_t> entries;
    for (std::size_t i = 0; i < snapshot.entries().size(); ++i) {
      const auto match = keys.lower_bound(snapshot.entries()[i].key);
      if (match == keys.end() || match->first != snapshot.entries()[i].key) continue;
      pairs.push_back({keys.extract(match).mapped(), {}});
      entries.push_back(i);
    }
    auto pair = pairs.begin();
    for (StoredTensor& tensor : snapshot.tensors(entries)) pair++->second = std::move(tensor);
    link(pairs, snapshot.reader());
    return true;
  });
}

}  // namespace tensorcas
