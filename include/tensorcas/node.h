#pragma once

// A store holds two forms of object. Chunks hold bytes, and nodes tie chunks together into
// storages, tensors and snapshots.

#include <string>
#include <vector>

#include "tensorcas/address.h"
#include "tensorcas/buffer.h"

namespace tensorcas {

/// An immutable record that points at chunks and other nodes. The store follows `children`
/// without knowing the kind, so a client may invent kinds; "part" and "folded" are reserved.
struct Node {
  std::string kind{};
  std::vector<Address> children{};
  Bytes payload{};

  Address address() const;

  friend bool operator==(const Node&, const Node&) = default;
};

}  // namespace tensorcas
