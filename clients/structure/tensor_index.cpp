#include "clients/structure/tensor_index.h"

#include "clients/structure/walk.h"
#include "tensorcas/display.h"

namespace tensorcas::structure {

TensorIndex::TensorIndex(Snapshot& snapshot, const KeyPath& root)
    : name_(snapshot.record().name.text), root_(root), structure_(snapshot) {
  for (const auto& [key, entry] : tensors_in(structure_.at(root))) {
    keys_.push_back(to_string(key));
    in_order_.push_back(entry);
    const auto [known, is_new] = entries_.try_emplace(dotted(key), entry);
    if (!is_new && known->second != entry) known->second.reset();
  }
}

std::size_t TensorIndex::entry_of(const KeyPath& key) {
  const auto known = entries_.find(dotted(key));
  if (known != entries_.end() && known->second) return *known->second;
  KeyPath whole = root_;
  whole.insert(whole.end(), key.begin(), key.end());
  const auto reference = reference_in(structure_.at(whole));
  if (reference && reference->kind != "storage") return reference->entry;
  throw InvalidArgumentError(quote(to_string(key)) + " of " + quote(name_) +
                             " is not a dense tensor; read it with load() and keys=");
}

}  // namespace tensorcas::structure
