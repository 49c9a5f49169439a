#pragma once

// Finding what a save encodes its deltas against. A parent only saves space, so one that is damaged
// or has just been removed is no error.

#include <map>

#include "store/write/write_batch.h"

namespace tensorcas {

/// A tensor of the parent snapshot, and the number that the caller gave with its key.
using ParentTensor = std::pair<std::size_t, StoredTensor>;

/// Calls `link` with the parent's tensors that have these keys, if there is a parent. `parent` is
/// that of the save's options. Equal keys are paired in order.
void with_parent(WriteBatch& batch, const Name& child, const std::optional<std::string>& parent,
                 std::multimap<KeyPath, std::size_t> keys,
                 const std::function<void(std::span<const ParentTensor>, Reader&)>& link);

}  // namespace tensorcas
