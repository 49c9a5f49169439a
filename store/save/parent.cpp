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

void with_parent(Draft& draft, const Name& child, const std::optional<std::string>& parent,
                 std::multimap<KeyPath, std::size_t> keys,
                 const std::function<void(std::span<const ParentTensor>, Reader&)>& link) {
  const auto record = keys.empty() ? std::nullopt : draft.find_parent(child, parent);
  if (!record) return;
  unless_unreadable([&] {
    Snapshot snapshot(draft.reader(), *record);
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
