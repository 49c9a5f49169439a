#include "store/save/parent.h"

#include "store/async/save_queue.h"
#include "store/catalog.h"
#include "store/load/pack_reader.h"

namespace tensorcas {

void check_parent(const Repository& repository, const SaveOptions& options) {
  if (!options.parent || options.parent->empty() || repository.queue().last(&*options.parent))
    return;
  Catalog(repository).resolve({kSnapshots, *options.parent});
}

void with_parent(const std::shared_ptr<const Repository>& repository, const Name& child,
                 const std::optional<std::string>& parent, std::multimap<KeyPath, std::size_t> keys,
                 const std::function<void(std::span<const ParentTensor>, Reader&)>& link) {
  if (keys.empty() || parent == "" || repository->options.compression == Compression::kNone) return;
  const auto record = Catalog(*repository).query([&](Index& index) {
    return parent ? index.names().find({kSnapshots, *parent}) : index.names().latest_beside(child);
  });
  if (!record) return;
  unless_unreadable([&] {
    Snapshot snapshot(Reader(repository, {}), *record);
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
