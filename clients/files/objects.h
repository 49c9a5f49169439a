// The pickled objects around the tensors of a checkpoint or a snapshot.
#pragma once

#include <optional>

#include "clients/pickle/access.h"
#include "clients/pickle/builder.h"
#include "tensorcas/snapshot.h"

namespace tensorcas::files {

using pickle::as;
using pickle::Builder;
using pickle::callee_of;
using pickle::count_in;
using pickle::elements_of;
using pickle::followed;
using pickle::must_be;
using pickle::Ref;

/// How `torch.save` makes a tensor that has a class or attributes of its own.
inline constexpr std::string_view kRebuildSubclass = "torch._tensor._rebuild_from_type_v2";
inline constexpr std::string_view kRebuildOldSubclass = "torch._tensor._rebuild_from_type";
inline constexpr std::string_view kRebuildWithState = "torch._utils._rebuild_parameter_with_state";

using Children = std::vector<std::pair<KeyPath::value_type, Ref>>;

/// The items of a dict, list or tuple, or the items or attributes of an instance or a tensor, with
/// their keys. It follows a Cycle, so a walk must check for those itself.
Children children_of(Ref object);

/// The attributes of a tensor, in a file's pickle or a snapshot's. Null if there is no such part.
Ref tensor_state_of(Ref object);

/// The entry that a persistent id of a snapshot's structure stands for, if any, and its kind.
struct Reference {
  std::string kind;
  std::size_t entry;
};
std::optional<Reference> reference_in(Ref object, std::size_t entries);

/// A snapshot's structure, with the part at `key` as its root. Throws FormatError if it is opaque.
pickle::Document structure_of(Snapshot& snapshot, const std::optional<std::string>& key = {});

}  // namespace tensorcas::files
