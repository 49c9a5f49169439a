// The pickled objects around the tensors of a checkpoint or a snapshot.
#pragma once

#include <optional>

#include "clients/pickle/access.h"
#include "clients/pickle/maker.h"
#include "tensorcas/snapshot.h"

namespace tensorcas::files {

using pickle::as;
using pickle::callee_of;
using pickle::count_in;
using pickle::elements_of;
using pickle::Maker;
using pickle::must_be;
using pickle::Ref;

/// The items of a dict, list or tuple, or an instance's items or attributes, with their keys.
std::vector<std::pair<KeyPath::value_type, Ref>> children_of(Ref object);

/// The entry that a persistent id of a snapshot's structure stands for, if any, and its kind.
struct Reference {
  std::string kind;
  std::size_t entry;
};
std::optional<Reference> reference_in(Ref object, std::size_t entries);

/// A snapshot's structure, with the part at `key` as its root. Throws FormatError if it is opaque.
pickle::Document structure_of(Snapshot& snapshot, const std::optional<std::string>& key = {});

}  // namespace tensorcas::files
