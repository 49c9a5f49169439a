// Visits the parts of a structure by their keys, for globs, listings and comparisons. It does not
// recurse, and it ends on a pickle of any depth, with any cycles.
#pragma once

#include <functional>

#include "clients/structure/children.h"

namespace tensorcas::structure {

/// The way from the root to a part: its keys, and the position of each among its siblings.
struct Trail {
  KeyPath key{};
  std::vector<std::size_t> positions{};
};

/// Calls `visit` for the root and then for its parts, in the order of saving. It goes into a part
/// if `visit` returns true. A dict or a list that has several keys is entered under each, and any
/// other object under its first. Throws LimitError if sharing multiplies the parts past all use.
void walk(Ref root, const std::function<bool(const Trail&, Ref)>& visit);

struct KeyedEntry {
  KeyPath key{};
  std::size_t entry = 0;
};

/// The dense tensors and arrays under each of their keys, without those inside another tensor. A
/// pickled module counts as its state dict.
std::vector<KeyedEntry> tensors_in(Ref root);

/// Changes the number of the entry in each Reference of the document.
void renumber(pickle::Document& document,
              const std::function<std::size_t(std::size_t)>& number_for);

}  // namespace tensorcas::structure
