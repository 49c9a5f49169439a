#pragma once

// These helpers look into the ops of a trace, for the code that checks, slices and searches one.

#include "tensorcas/trace.h"

namespace tensorcas::capture {

/// Calls `visit` with each argument of this type, also within lists.
template <class T, class List, class Visit>
void for_each(List& arguments, const Visit& visit) {
  for (auto& argument : arguments) {
    if (auto* found = std::get_if<T>(&argument.data)) visit(*found);
    if (auto* list = std::get_if<Argument::List>(&argument.data)) for_each<T>(*list, visit);
  }
}

/// Whether its results hold whatever was in their memory.
inline bool leaves_uninitialised(const Op& op) {
  return op.name.starts_with("aten::empty") || op.name.starts_with("aten::new_empty");
}

}  // namespace tensorcas::capture
