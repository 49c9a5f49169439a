#pragma once

// How nodes become stored objects. One that is too large for a single object is folded into parts.

#include <functional>
#include <span>
#include <vector>

#include "tensorcas/node.h"

namespace tensorcas {

/// Passes each object that stores the node to `emit`, children first. Returns the node's address.
Address fold(const Node& node, const std::function<void(const Address&, Bytes)>& emit);

/// The address of one stored object.
Address hash_node(ByteSpan stored);

/// Throws LimitError if a reader would refuse to read all of these at once.
void check_node_sizes(std::span<const Node> nodes);

/// Parses one stored object, which may be a part or a folded node.
Node parse_node(ByteSpan bytes);

/// The kind of the node that a parsed object stands for, unless that is folded twice.
std::string_view kind_of(const Node& stored);

/// Turns a parsed object into the node that it stands for, fetching its parts if it is folded.
Node unfold(Node node, const std::function<std::vector<Node>(std::span<const Address>)>& fetch);

}  // namespace tensorcas
