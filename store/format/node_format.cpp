#include "store/format/node_format.h"

#include <fmt/core.h>

#include <algorithm>

#include "kernels/cpu/blake3.h"
#include "store/format/limits.h"
#include "support/text.h"
#include "support/wire.h"

namespace tensorcas {
namespace {

constexpr std::string_view kPart = "part";
constexpr std::string_view kFolded = "folded";
constexpr std::size_t kMaxKindSize = 64;
constexpr std::size_t kChildrenPerObject = 4096;
constexpr std::size_t kPayloadPerObject = std::size_t{64} << 10;
constexpr std::size_t kMaxParts = kMaxNodeBytes / kPayloadPerObject;

using Emit = std::function<void(const Address&, Bytes)>;

template <class T>
std::span<const T> slice(std::span<const T> all, std::size_t index, std::size_t size) {
  const auto rest = all.subspan(std::min(all.size(), index * size));
  return rest.first(std::min(rest.size(), size));
}

Address fold(std::string_view kind, std::span<const Address> children, ByteSpan payload,
             const Emit& emit) {
  const std::size_t part_count =
      std::max((children.size() + kChildrenPerObject - 1) / kChildrenPerObject,
               (payload.size() + kPayloadPerObject - 1) / kPayloadPerObject);
  if (part_count > 1) {
    std::vector<Address> parts(part_count);
    for (std::size_t i = 0; i < part_count; ++i) {
      parts[i] = fold(kPart, slice(children, i, kChildrenPerObject),
                      slice(payload, i, kPayloadPerObject), emit);
    }
    return fold(kFolded, parts, bytes_of(kind), emit);
  }

  Bytes bytes = WireWriter().text(kind).array(children).sized(payload).take();
  const Address address = hash_node(bytes);
  emit(address, std::move(bytes));
  return address;
}

}  // namespace

Address hash_node(ByteSpan stored) {
  static const auto mode = kernels::Blake3Mode::derive_key("tensorcas 2026-12-25 node");
  return kernels::blake3(stored, mode);
}

void check_node_sizes(std::span<const Node> nodes) {
  std::uint64_t bytes = 0;
  for (const Node& node : nodes)
    bytes += std::span(node.children).size_bytes() + node.payload.size();
  if (bytes > kMaxNodeBytes) {
    throw LimitError(
        fmt::format("its metadata takes {} bytes, and the limit is {}; save it in several pieces",
                    bytes, kMaxNodeBytes));
  }
}

Address Node::address() const {
  return fold(*this, [](const Address& /*address*/, const Bytes& /*bytes*/) {});
}

Address fold(const Node& node, const Emit& emit) {
  if (node.kind.empty() || node.kind.size() > kMaxKindSize || node.kind == kPart ||
      node.kind == kFolded) {
    throw InvalidArgumentError(
        fmt::format("{} cannot be a node's kind: use 1 to {} bytes, other than '{}' and '{}'",
                    quote(node.kind), kMaxKindSize, kPart, kFolded));
  }
  check_node_sizes({&node, 1});
  return fold(node.kind, node.children, node.payload, emit);
}

Node parse_node(ByteSpan bytes) {
  WireReader in(bytes, "a node");
  Node node{in.text(), in.array<Address>(), in.array<std::byte>()};
  in.expect_end();
  return node;
}

std::string_view kind_of(const Node& stored) {
  return stored.kind == kFolded ? text_of(stored.payload) : stored.kind;
}

Node unfold(Node node, const std::function<std::vector<Node>(std::span<const Address>)>& fetch) {
  constexpr int kMaxDepth = 2;  // Enough for kMaxParts.
  for (int depth = 0; node.kind == kFolded; ++depth) {
    if (depth == kMaxDepth || node.children.size() > kMaxParts) {
      throw CorruptError("a node is damaged: it unfolds past the format's limits");
    }
    Node whole{std::string(text_of(node.payload))};
    for (const Node& part : fetch(node.children)) {
      if (part.kind != kPart) throw CorruptError("a node is damaged: a part is something else");
      whole.children.insert(whole.children.end(), part.children.begin(), part.children.end());
      whole.payload.insert(whole.payload.end(), part.payload.begin(), part.payload.end());
    }
    node = std::move(whole);
  }
  return node;
}

}  // namespace tensorcas
