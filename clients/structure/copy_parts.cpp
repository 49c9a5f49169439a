// Makes a snapshot of some parts of another. It writes a smaller pickle and a shorter list of
// entries, and the tensors stay where they are.

#include <algorithm>

#include "clients/pickle/dump.h"
#include "clients/pickle/reader.h"
#include "clients/structure/structure.h"
#include "clients/structure/walk.h"
#include "tensorcas/display.h"
#include "tensorcas/store.h"

namespace tensorcas::structure {
namespace {

Extract extract_of(Snapshot& snapshot, std::span<const KeyPath> keys) {
  const Excerpt excerpt = Structure(snapshot, keys).select(keys);
  pickle::Document document = pickle::parse(excerpt.pickle);
  std::vector<std::size_t> originals;  // For each new entry.
  std::ranges::set_union(excerpt.tensors, excerpt.arrays, std::back_inserter(originals));
  renumber(document, [&](std::size_t original) {
    return std::ranges::lower_bound(originals, original) - originals.begin();
  });

  // A tied weight may have lost the key of its entry, and has one more entry for each other key.
  Extract extract{snapshot.record()};
  std::vector<bool> has_key(originals.size());
  for (const std::size_t original : originals)
    extract.entries.emplace_back(snapshot.entries()[original]).key.clear();
  walk(document.root, [&](const Trail& trail, Ref object) {
    const auto reference = reference_in(object);
    if (!reference) return true;
    std::size_t entry = reference->entry;
    if (has_key[entry]) {
      extract.entries.push_back(Entry(extract.entries[entry]));
      originals.push_back(std::size_t{originals[entry]});
      entry = originals.size() - 1;
    }
    has_key[reference->entry] = true;
    extract.entries[entry].key = trail.key;
    return true;
  });
  extract.tensors = snapshot.tensors(originals);
  extract.structure = pickle::dump(document.root, 4, [](Ref object) { return object; });
  return extract;
}

}  // namespace
}  // namespace tensorcas::structure

std::vector<std::string> tensorcas::copy_parts(const Store& store, const std::string& source,
                                               const std::string& target,
                                               std::span<const KeyPath> keys,
                                               const CopyOptions& options) {
  if (keys.empty()) {
    throw InvalidArgumentError("no key was given, so the copy would be empty; name a part to keep");
  }
  std::optional<Snapshot> snapshot;
  try {
    snapshot.emplace(store.open(source));
  } catch (const NotFoundError&) {
    const auto members = store.list(source.ends_with('/') ? source : source + '/');
    if (members.empty()) throw;
    throw InvalidArgumentError(quote(source) + " is a folder, and keys choose within one " +
                               "snapshot; copy each by its name, such as " +
                               quote(members.front().name.text));
  }
  return store.copy(structure::extract_of(*snapshot, keys), target, options);
}
