// How the objects of a pickle hold one another, in a snapshot or in a checkpoint file.
//
// This is the one definition of which objects have children and what their keys are. No function
// here recurses into the children, so each is safe on a pickle of any depth, with any cycles.
#pragma once

#include <optional>

#include "clients/pickle/access.h"
#include "tensorcas/tensor.h"

namespace tensorcas::structure {

using pickle::Ref;

/// One step of a KeyPath.
using Key = KeyPath::value_type;

/// How `torch.save` makes a tensor that has a class or attributes of its own.
inline constexpr std::string_view kRebuildSubclass = "torch._tensor._rebuild_from_type_v2";
inline constexpr std::string_view kRebuildOldSubclass = "torch._tensor._rebuild_from_type";
inline constexpr std::string_view kRebuildWithState = "torch._utils._rebuild_parameter_with_state";

struct Child {
  /// A key that is neither text nor an integer is spelt as Python prints it: "(0, 1)".
  Key key{};
  Ref value = nullptr;
  Ref pickled_key = nullptr;  ///< Null for an element of a list or a tuple.

  /// Whether the key was text or an integer in Python too.
  bool has_plain_key() const;
};

/// The items of a dict, list or tuple, or the items or attributes of an instance or a tensor. It
/// looks through a Cycle, so a walk must check for those itself.
std::vector<Child> children_of(Ref object);

/// The items of an object's state, which is a dict of attributes or a pair of such dicts.
std::vector<Child> attributes_in(Ref state);

/// The dict inside a Counter, the tuple inside a torch.Size, or else the object itself.
Ref unwrapped(Ref object);

/// The items of a dict, an OrderedDict, a defaultdict or a Counter. Null for anything else.
const pickle::Dict* dict_in(Ref object);

/// The integer that a key spells, or the text of an integer key. Such twins stand for each other,
/// since people type integers as text, and torch.distributed.checkpoint stores them so.
std::optional<Key> twin_of(const Key& key);

/// The state of a tensor that has attributes. Null if there is no such part.
Ref tensor_state_of(Ref object);

/// A persistent id that stands for an entry of a snapshot. docs/format.md lists the kinds.
struct Reference {
  std::string kind{};  ///< "plain" for a bare number.
  std::size_t entry = 0;

  bool is_tensor() const { return kind == "plain" || kind == "tensor" || kind == "parameter"; }
};

/// Nothing if the object stands for no entry. Throws FormatError for a malformed id.
std::optional<Reference> reference_in(Ref object);

}  // namespace tensorcas::structure
