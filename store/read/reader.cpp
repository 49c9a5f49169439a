#include <memory_resource>
#include <unordered_map>

#include "store/format/limits.h"
#include "store/format/node_format.h"
#include "store/read/patcher.h"
#include "support/boxes.h"
#include "support/large_vector.h"
#include "support/layouts.h"
#include "support/text.h"
#include "tensorcas/objects.h"

namespace tensorcas {
namespace {

/// Bytes of a storage that are one array, and memory that is another. Both boxes count in bytes.
struct Transfer {
  Address storage;
  std::uint64_t offset;
  Box from;
  Box to;
  MutableBuffer into;
  bool may_be_held;
};

MutableBuffer part_of(MutableBuffer buffer, std::uint64_t offset, std::uint64_t size) {
  return {static_cast<std::byte*>(buffer.data) + offset, size, buffer.device, buffer.stream};
}

void add_transfers(const ShardedStorage& sharded, const Box& to, const MutableBuffer& into,
                   bool may_be_held, std::vector<Transfer>& transfers) {
  for (const auto& [box, storage] : sharded.shards) {
    if (overlap(box, to))
      transfers.push_back({storage, 0, in_bytes(box, sharded.element_size), to, into, may_be_held});
  }
}

void add_transfers(const ShardedStorage& sharded, const StorageRead& read,
                   std::vector<Transfer>& transfers) {
  const Box whole = in_bytes(Box::whole(sharded.shape), sharded.element_size);
  if (read.offset > volume_of(whole) || read.into.size > volume_of(whole) - read.offset) {
    throw CorruptError("a tensor lies outside the sharded storage " + read.storage.hex());
  }
  std::uint64_t done = 0;
  for (const Box& box : boxes_of_range(whole.sizes, read.offset, read.into.size)) {
    add_transfers(sharded, box, part_of(read.into, done, volume_of(box)), read.may_be_held,
                  transfers);
    done += volume_of(box);
  }
}

void check_box_read(const BoxRead& read) {
  Layout row_major = Layout::contiguous(read.layout.dtype, read.layout.shape);
  row_major.conjugated = read.layout.conjugated;
  row_major.negated = read.layout.negated;
  if (!read.layout.has_same_bytes_as(row_major)) {
    throw InvalidArgumentError("the " + describe(read.layout) +
                               " is not row-major; read all of it");
  }
  if (!read.box.lies_within(read.layout.shape) ||
      read.into.size != volume_of(read.box) * read.layout.dtype.size) {
    throw InvalidArgumentError("a box must lie within its " + describe(read.layout) +
                               ", and have the size of its buffer");
  }
}

}  // namespace

class Reader::Impl {
  using Storage = std::variant<StoredStorage, ShardedStorage>;
  /// Those that some reads name, each once.
  struct Storages {
    const Storage& of_read(std::size_t i) const { return distinct[positions[i]]; }

    std::vector<Storage> distinct;
    std::vector<std::size_t> positions;
  };

 public:
  Impl(std::shared_ptr<const StoreContext> store, Hooks hooks,
       const std::shared_ptr<ReadSession>& session)
      : store_(std::move(store)),
        hooks_(std::move(hooks)),
        progress_(hooks_),
        objects_(*store_, &hooks_, session) {}

  NameRecord resolve(const Name& name) { return objects_.resolve(name); }

  std::vector<Node> nodes(std::span<const Address> addresses) {
    FollowerCache* cache = objects_.session().cache.get();
    if (cache == nullptr) return unfolded_nodes(addresses);
    std::vector<Address> unknown;
    for (const Address& address : addresses) {
      cache->node(address) != nullptr ? objects_.finder().expect_nodes({&address, 1})
                                      : unknown.push_back(address);
    }
    std::vector<Node> fetched = unfolded_nodes(unknown);
    std::vector<Node> nodes;
    auto next = fetched.begin();
    for (const Address& address : addresses) {
      const Node* known = cache->node(address);
      known != nullptr ? nodes.push_back(*known) : nodes.push_back(std::move(*next++));
      cache->note_node(address, nodes.back());
    }
    return nodes;
  }

  void read(std::span<const StorageRead> reads, std::span<const BoxRead> boxes) {
    if (reads.empty() && boxes.empty()) return;
    // A follower keeps the chunks that it reads, as the bases of the next ones.
    if (objects_.session().cache) return prepare(reads, boxes).apply();
    Delivery delivery(*store_, objects_, progress_, hooks_);
    std::optional<Patcher> patcher;
    const auto add = [&](const StorageRead& read, const StoredStorage& storage) {
      const bool has_a_whole_chunk =
          read.into.size >= kChunkSize || read.offset + read.into.size == storage.size;
      if (!read.may_be_held || !has_a_whole_chunk) return delivery.add(read, storage);
      if (!patcher) patcher.emplace(*store_, objects_, progress_, hooks_);
      patcher->add(read, storage);
    };
    resolve_reads(reads, add);
    resolve_boxes(boxes, add);
    if (patcher) patcher->write(delivery);
    delivery.finish();
  }

  Patch prepare(std::span<const StorageRead> reads, std::span<const BoxRead> boxes) {
    Patcher patcher(*store_, objects_, progress_, hooks_);
    const auto add = [&](const StorageRead& read, const StoredStorage& storage) {
      patcher.add(read, storage);
    };
    resolve_reads(reads, add);
    resolve_boxes(boxes, add);
    return patcher.prepare();
  }

  std::uint64_t read_bytes() const { return objects_.session().counter->read_bytes(); }

 private:
  /// Gets a range of a storage that has no shards.
  using Add = std::function<void(const StorageRead&, const StoredStorage&)>;

  void resolve_reads(std::span<const StorageRead> reads, const Add& add) {
    const Storages storages = storages_of(reads);
    std::vector<Transfer> transfers;
    for (const StorageRead& read : reads) {
      expect(read.into);
      if (read.untouched && read.into.device.is_cpu()) {
        advise_huge_pages({static_cast<std::byte*>(read.into.data), read.into.size});
      }
    }
    for (std::size_t i = 0; i < reads.size(); ++i) {
      const StorageRead& read = reads[i];
      const Storage& storage = storages.of_read(i);
      if (const auto* plain = std::get_if<StoredStorage>(&storage)) {
        add(read, *plain);
      } else {
        add_transfers(std::get<ShardedStorage>(storage), read, transfers);
      }
    }
    resolve_transfers(transfers, add);
  }

  void resolve_boxes(std::span<const BoxRead> reads, const Add& add) {
    std::ranges::for_each(reads, check_box_read);
    std::vector<Transfer> transfers;
    std::vector<BoxRead> others;
    for (const BoxRead& read : reads) {
      expect(read.into);
      if (read.into.size == 0) continue;
      const auto shard = read.layout.offset == 0
                             ? objects_.finder().find_shard(read.storage, read.box)
                             : std::nullopt;
      const Box whole = in_bytes(read.box, read.layout.dtype.size);
      shard ? transfers.push_back({*shard, 0, whole, whole, read.into, read.may_be_held})
            : others.push_back(read);
    }
    const Storages storages = storages_of<BoxRead>(others);
    for (std::size_t i = 0; i < others.size(); ++i) {
      const auto& [storage, layout, box, into, may_be_held] = others[i];
      const Box to = in_bytes(box, layout.dtype.size);
      const auto* sharded = std::get_if<ShardedStorage>(&storages.of_read(i));
      if (sharded == nullptr) {
        const Box from = in_bytes(Box::whole(layout.shape), layout.dtype.size);
        transfers.push_back({storage, layout.offset, from, to, into, may_be_held});
      } else if (sharded->shape == layout.shape && sharded->element_size == layout.dtype.size &&
                 layout.offset == 0) {
        add_transfers(*sharded, to, into, may_be_held, transfers);
      } else {
        throw CorruptError("a tensor does not match the sharded storage " + storage.hex());
      }
    }
    resolve_transfers(transfers, add);
  }

  void resolve_transfers(std::span<const Transfer> transfers, const Add& add) {
    const Storages storages = storages_of(transfers);
    for (std::size_t i = 0; i < transfers.size(); ++i) {
      const Transfer& each = transfers[i];
      const auto* storage = std::get_if<StoredStorage>(&storages.of_read(i));
      if (storage == nullptr) throw CorruptError("a shard is damaged: it has shards of its own");
      for_each_run(each.from, each.to,
                   [&](std::uint64_t from, std::uint64_t to, std::uint64_t size) {
                     add({each.storage, each.offset + from, part_of(each.into, to, size),
                          /*untouched=*/false, each.may_be_held},
                         *storage);
                   });
    }
  }

  std::vector<Node> stored_nodes(std::span<const Address> addresses, std::uint64_t& allowance) {
    std::vector<Node> nodes;
    reserve_large(nodes, addresses.size());
    nodes.resize(addresses.size());
    const auto parse = [&](std::size_t i, ByteSpan bytes, int worker) {
      nodes[i] = parse_node(bytes);
      progress_.advance(0, worker);
    };
    allowance -= objects_.fetch(addresses, Form::kNode, {parse}, allowance);
    return nodes;
  }

  std::vector<Node> unfolded_nodes(std::span<const Address> addresses) {
    if (addresses.empty()) return {};
    std::uint64_t allowance = kMaxStoredNodeBytes;
    std::vector<Node> nodes = stored_nodes(addresses, allowance);
    for (Node& node : nodes) {
      node = unfold(std::move(node), [&](auto parts) { return stored_nodes(parts, allowance); });
    }
    return nodes;
  }

  template <class Read>
  Storages storages_of(std::span<const Read> reads) {
    std::pmr::monotonic_buffer_resource memory;
    std::pmr::unordered_map<Address, std::size_t> known(reads.size(), &memory);
    std::vector<Address> addresses;
    reserve_large(addresses, reads.size());
    Storages storages;
    storages.positions.reserve(reads.size());
    for (const Read& read : reads) {
      const auto [found, is_new] = known.try_emplace(read.storage, addresses.size());
      if (is_new) addresses.push_back(read.storage);
      storages.positions.push_back(found->second);
    }
    reserve_large(storages.distinct, addresses.size());
    for (Node& node : nodes(addresses)) {
      storages.distinct.push_back(node.kind == kShardedKind
                                      ? Storage(parse_sharded(node))
                                      : Storage(parse_storage(std::move(node))));
    }
    return storages;
  }

  void expect(const MutableBuffer& into) {
    check_buffer(into.data, into.size);
    progress_.expect(into.size);
  }

  std::shared_ptr<const StoreContext> store_;
  Hooks hooks_;
  Progress progress_;
  ObjectReader objects_;
};

Reader::Reader(std::shared_ptr<const StoreContext> store, Hooks hooks,
               const std::shared_ptr<ReadSession>& session)
    : impl_(std::make_unique<Impl>(std::move(store), std::move(hooks), session)) {}
Reader::Reader(Reader&&) noexcept = default;
Reader& Reader::operator=(Reader&&) noexcept = default;
Reader::~Reader() = default;

NameRecord Reader::resolve(const Name& name) { return impl_->resolve(name); }

std::vector<Node> Reader::nodes(std::span<const Address> addresses) {
  return impl_->nodes(addresses);
}

void Reader::read(std::span<const StorageRead> reads) { impl_->read(reads, {}); }

void Reader::read_boxes(std::span<const BoxRead> reads) { impl_->read({}, reads); }

Patch Reader::prepare(std::span<const StorageRead> reads, std::span<const BoxRead> boxes) {
  return impl_->prepare(reads, boxes);
}

std::uint64_t Reader::read_bytes() const { return impl_->read_bytes(); }

Bytes Reader::read_storage(const Address& storage) {
  Bytes bytes(parse_storage(node(storage)).size);
  const StorageRead whole{storage, 0, {bytes.data(), bytes.size()}};
  read({&whole, 1});
  return bytes;
}

}  // namespace tensorcas
