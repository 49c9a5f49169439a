#pragma once

// Finding what a save encodes its deltas against. A parent only saves space, so one that is damaged
// or has just been removed is no error.

#include <map>

#include "store/save/draft.h"

namespace tensorcas {

/// Throws NotFoundError for a misspelt parent, which would otherwise cost the deltas without a
/// word.
void check_parent(const Repository& repository, const SaveOptions& options);

/// A tensor of the parent snapshot, and the number that the caller gave with its key.
using ParentTensor = std::pair<std::size_t, StoredTensor>;

/// Calls `link` with the parent's tensors that have these keys, if there is a parent. Equal keys
/// are paired in order.
void with_parent(Draft& draft, const Name& child, const std::optional<std::string>& parent,
                 std::multimap<KeyPath, std::size_t> keys,
                 const std::function<void(std::span<const ParentTensor>, Reader&)>& link);

}  // namespace tensorcas
