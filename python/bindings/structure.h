// What the bindings of a snapshot, of its structure and of a load's plan share.
#pragma once

#include "clients/structure/structure.h"

namespace tensorcas::python {

/// Positions among a snapshot's entries.
using Entries = std::vector<std::size_t>;
using Keys = std::vector<structure::Key>;

inline Entries in_order(const std::set<std::size_t>& entries) {
  return {entries.begin(), entries.end()};
}

/// An object in a structure, which it keeps alive.
struct Node {
  std::shared_ptr<structure::Structure> owner;
  pickle::Ref object;
};

}  // namespace tensorcas::python
