// The tensors of a snapshot by their keys as text, for a front end that reads them one at a time.
#pragma once

#include "clients/structure/structure.h"

namespace tensorcas::structure {

class TensorIndex {
 public:
  /// It reads the structure, and no tensor. `root` chooses a part, from which the keys then count.
  TensorIndex(Snapshot& snapshot, const KeyPath& root);

  /// In the order of saving, with nested keys joined by '/'.
  const std::vector<std::string>& keys() const { return keys_; }
  /// One for each key.
  const std::vector<std::size_t>& entries() const { return in_order_; }
  /// The key may be spelt in any way that a load takes. Throws NotFoundError if it leads nowhere,
  /// and InvalidArgumentError if it leads to something else than a dense tensor.
  std::size_t entry_of(const KeyPath& key);

 private:
  std::string name_;
  KeyPath root_;
  Structure structure_;
  std::vector<std::string> keys_;
  std::vector<std::size_t> in_order_;
  /// With '.' for each '/'. Nothing where that makes the keys of two tensors equal.
  std::unordered_map<std::string, std::optional<std::size_t>> entries_;
};

}  // namespace tensorcas::structure
