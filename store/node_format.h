#pragma once

// How nodes become stored objects. One that is too large for a single object is folded into parts.

#include <functional>
#include <span>
#include <vector>

#include "tensorcas/node.h"

namespace tensorcas {

/// Passes each object that stores the node to `emit`, children first. Returns the node's address.
Address fold(const Node& node, const std::function<void(const Address&, Bytes)>& emit);

/// Parses one stored object, which may be a part or a folded node.
Node parse_node(ByteSpan bytes);

/// Turns a parsed object into the node that it stands for, fetching its parts if it is folded.
Node unfold(Node node, const std::function<std::vector<Node>(std::span<const Address>)>& fetch);

}  // namespace tensorcas
