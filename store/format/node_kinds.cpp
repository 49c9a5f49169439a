#include "store/format/node_kinds.h"

#include <fmt/core.h>

#include "store/format/limits.h"
#include "support/boxes.h"
#include "support/large_vector.h"
#include "support/text.h"
#include "support/wire.h"

namespace tensorcas {
namespace {

constexpr std::uint8_t kConjugated = 1;
constexpr std::uint8_t kNegated = 2;

enum class KeyPart : std::uint8_t { kText = 0, kInteger = 1 };

WireReader payload_of(const Node& node, const char* kind, const char* what) {
  WireReader in(node.payload, what);
  in.expect(node.kind == kind, "it is a node of another kind");
  return in;
}

void put_utf8(WireWriter& out, const std::string& text) {
  if (!is_utf8(text)) {
    throw InvalidArgumentError(quote(text) + " is not UTF-8, as keys, dtypes and devices must be");
  }
  out.text(text);
}

std::string get_utf8(WireReader& in) {
  std::string text = in.text();
  in.expect(is_utf8(text), "it holds text that is not UTF-8");
  return text;
}

}  // namespace

void put_key(WireWriter& out, const KeyPath& key) {
  out.count(key.size());
  for (const auto& part : key) {
    if (const auto* text = std::get_if<std::string>(&part)) {
      put_utf8(out.put(KeyPart::kText), *text);
    } else {
      out.put(KeyPart::kInteger).put(std::get<std::int64_t>(part));
    }
  }
}

KeyPath get_key(WireReader& in) {
  KeyPath key;
  for (auto parts = in.get<std::uint32_t>(); parts > 0; --parts) {
    const auto type = in.get<KeyPart>();
    if (type == KeyPart::kText) {
      key.emplace_back(get_utf8(in));
    } else if (type == KeyPart::kInteger) {
      key.emplace_back(in.get<std::int64_t>());
    } else {
      refuse_newer("a new type of key");
    }
  }
  return key;
}

Node storage_node(std::uint64_t size, std::span<const Address> chunks) {
  return {kStorageKind, {chunks.begin(), chunks.end()}, WireWriter().put(size).take()};
}

std::vector<Node> storage_nodes(std::span<const ConstBuffer> buffers,
                                std::span<const Address> chunks) {
  std::vector<Node> nodes;
  reserve_large(nodes, buffers.size());
  for (const ConstBuffer& buffer : buffers) {
    nodes.push_back(storage_node(buffer.size, chunks.first(chunk_count(buffer.size))));
    chunks = chunks.subspan(chunk_count(buffer.size));
  }
  return nodes;
}

StoredStorage parse_storage(Node node) {
  WireReader in = payload_of(node, kStorageKind, "a storage");
  const auto size = in.get<std::uint64_t>();
  in.expect_end();
  in.expect(node.children.size() == chunk_count(size), "its chunks do not match its length");
  return {size, std::move(node.children)};
}

bool ShardedStorage::is_tiled() const {
  std::vector<const Box*> boxes;
  for (const auto& [box, storage] : shards) {
    if (!box.lies_within(shape) || volume_of(box) == 0) return false;
    boxes.push_back(&box);
  }
  return !boxes.empty() && tile(boxes, shape);
}

Node sharded_node(const ShardedStorage& storage) {
  Node node{kShardedKind};
  WireWriter out;
  out.put(storage.element_size).array<std::int64_t>(storage.shape);
  for (const auto& [box, address] : storage.shards) {
    node.children.push_back(address);
    out.array<std::int64_t>(box.offsets).array<std::int64_t>(box.sizes);
  }
  node.payload = out.take();
  return node;
}

ShardedStorage parse_sharded(const Node& node) {
  WireReader in = payload_of(node, kShardedKind, "a sharded storage");
  ShardedStorage storage{in.get<std::uint32_t>(), in.array<std::int64_t>()};
  for (const Address& child : node.children) {
    storage.shards.push_back({{in.array<std::int64_t>(), in.array<std::int64_t>()}, child});
  }
  in.expect_end();
  try {
    Layout::contiguous({"shard", storage.element_size}, storage.shape).extent();
  } catch (const InvalidArgumentError& error) {
    in.expect(false, error.what());
  }
  in.expect(storage.is_tiled(), "its shards do not make up its shape");
  return storage;
}

Node tensor_node(const StoredTensor& tensor) {
  const Layout& layout = tensor.layout;
  const std::uint8_t flags =
      (layout.conjugated ? kConjugated : 0) | (layout.negated ? kNegated : 0);
  WireWriter out;
  put_utf8(out, layout.dtype.name);
  out.put(layout.dtype.size);
  out.array<std::int64_t>(layout.shape).array<std::int64_t>(layout.strides);
  out.put(layout.offset).put(flags);
  return {"tensor", {tensor.storage}, out.take()};
}

StoredTensor parse_tensor(const Node& node) {
  WireReader in = payload_of(node, "tensor", "a tensor");
  in.expect(node.children.size() == 1, "it does not have one storage");
  Layout layout{{get_utf8(in), in.get<std::uint32_t>()},
                in.array<std::int64_t>(),
                in.array<std::int64_t>(),
                in.get<std::uint64_t>()};
  const auto flags = in.get<std::uint8_t>();
  in.expect_end();
  if (flags > (kConjugated | kNegated)) refuse_newer("a new tensor flag");
  layout.conjugated = (flags & kConjugated) != 0;
  layout.negated = (flags & kNegated) != 0;
  try {
    layout.extent();
  } catch (const InvalidArgumentError& error) {
    in.expect(false, error.what());
  }
  return {std::move(layout), node.children.front()};
}

void check_snapshot_size(std::uint64_t tensors, std::uint64_t structure_bytes) {
  if (tensors > kMaxTensors) {
    throw LimitError(
        fmt::format("the snapshot has {} tensors, and the limit is {}; save it in several pieces",
                    tensors, kMaxTensors));
  }
  if (structure_bytes > kMaxStructureBytes) {
    throw LimitError(fmt::format(
        "the snapshot has {} bytes outside its tensors, and the limit is {}; keep large data in "
        "tensors or NumPy arrays",
        structure_bytes, kMaxStructureBytes));
  }
}

Node snapshot_node(const Address& structure, std::span<const Entry> entries) {
  constexpr std::size_t kUsualEntrySize = 64;
  Node node{kSnapshotKind, {structure}};
  reserve_large(node.children, entries.size() + 1);
  WireWriter out(entries.size() * kUsualEntrySize);
  for (const Entry& entry : entries) {
    node.children.push_back(entry.tensor);
    put_key(out, entry.key);
    put_utf8(out.put(entry.alias_group), entry.device);
    out.sized(/*extension*/ {});
  }
  node.payload = out.take();
  return node;
}

StoredSnapshot parse_snapshot(const Node& node) {
  WireReader in = payload_of(node, kSnapshotKind, "a snapshot");
  in.expect(!node.children.empty(), "it has no structure");
  StoredSnapshot snapshot{node.children.front()};
  reserve_large(snapshot.entries, std::min<std::size_t>(node.children.size() - 1, kMaxTensors));
  auto child = node.children.begin() + 1;
  while (!in.at_end()) {
    in.expect(child != node.children.end(), "an entry has no tensor");
    check_snapshot_size(snapshot.entries.size() + 1, 0);
    snapshot.entries.push_back({get_key(in), *child++, in.get<std::uint32_t>(), get_utf8(in)});
    if (!in.sized().empty()) refuse_newer("an extended snapshot entry");
  }
  snapshot.attachments.assign(child, node.children.end());
  return snapshot;
}

}  // namespace tensorcas
