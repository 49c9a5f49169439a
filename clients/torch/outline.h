#pragma once

#include <functional>

#include "clients/pickle/document.h"
#include "tensorcas/snapshot.h"
#include "tensorcas/torch_value.h"

namespace tensorcas::libtorch {

struct TensorId {
  std::size_t entry = 0;
  bool requires_grad = false;
};

/// What surrounds the tensors in one part of a snapshot. Making it reads none of them.
class Outline {
 public:
  /// Throws NotFoundError if the key leads nowhere.
  Outline(Snapshot& snapshot, const KeyPath& key);

  /// Throws FormatError, naming the key, for an object that a Value cannot hold.
  Value build(const std::function<Value(TensorId)>& tensor_for) const;

  /// The keys of a state dict, each with its tensor if that is what it holds.
  std::vector<std::pair<Key, std::optional<TensorId>>> members() const;

 private:
  pickle::Document document_;
  std::string name_;
  std::size_t entry_count_;
  KeyPath key_;
};

}  // namespace tensorcas::libtorch
