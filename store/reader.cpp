#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "store/gpu.h"
#include "store/limits.h"
#include "store/node_format.h"
#include "store/node_kinds.h"
#include "store/object_reader.h"
#include "store/progress.h"
#include "tensorcas/objects.h"

namespace tensorcas {
namespace {

/// The parts of chunks that are bound for one place, as parallel lists.
struct Pieces {
  struct Cut {
    std::uint32_t chunk_size;
    std::uint32_t skip;
    bool untouched;
  };

  std::vector<Address> chunks;
  std::vector<Cut> cuts;
  std::vector<MutableByteSpan> destinations;

  void add(const StorageRead& read, const StoredStorage& storage) {
    if (read.offset > storage.size || read.into.size > storage.size - read.offset) {
      throw CorruptError(
          fmt::format("{} bytes at offset {} lie outside the storage {}, which has {}",
                      read.into.size, read.offset, read.storage.hex(), storage.size));
    }
    MutableByteSpan rest(static_cast<std::byte*>(read.into.data), read.into.size);
    for (std::uint64_t offset = read.offset; !rest.empty();) {
      const std::uint64_t skip = offset % kChunkSize;
      const std::uint64_t chunk_size =
          std::min<std::uint64_t>(storage.size - (offset - skip), kChunkSize);
      const std::size_t size = std::min<std::uint64_t>(chunk_size - skip, rest.size());
      chunks.push_back(storage.chunks[offset / kChunkSize]);
      cuts.push_back({static_cast<std::uint32_t>(chunk_size), static_cast<std::uint32_t>(skip),
                      read.untouched});
      destinations.push_back(rest.first(size));
      rest = rest.subspan(size);
      offset += size;
    }
  }

  void copy(std::size_t piece, ByteSpan chunk, std::byte* target) const {
    if (chunk.size() != cuts[piece].chunk_size) {
      throw CorruptError("a storage is damaged: the chunk " + chunks[piece].hex() +
                         " has the wrong length for it");
    }
    std::memcpy(target, chunk.data() + cuts[piece].skip, destinations[piece].size());
  }
};

}  // namespace

class Reader::Impl {
 public:
  Impl(std::shared_ptr<const Repository> repository, Hooks hooks)
      : repository_(std::move(repository)),
        hooks_(std::move(hooks)),
        progress_(hooks_),
        objects_(*repository_) {}

  NameRecord resolve(const Name& name) { return objects_.resolve(name); }

  std::vector<Node> nodes(std::span<const Address> addresses) {
    std::uint64_t allowance = kMaxStoredNodeBytes;
    std::vector<Node> nodes = stored_nodes(addresses, allowance);
    for (Node& node : nodes) {
      node = unfold(std::move(node), [&](auto parts) { return stored_nodes(parts, allowance); });
    }
    return nodes;
  }

  void read(std::span<const StorageRead> reads) {
    std::vector<Address> addresses;
    std::unordered_map<Address, std::size_t> positions;
    for (const StorageRead& read : reads) {
      check_buffer(read.into.data, read.into.size);
      if (positions.try_emplace(read.storage, addresses.size()).second) {
        addresses.push_back(read.storage);
      }
    }
    std::vector<StoredStorage> storages;
    for (Node& node : nodes(addresses)) storages.push_back(parse_storage(std::move(node)));

    std::map<std::pair<Device, Stream>, Pieces> places;
    for (const StorageRead& read : reads) {
      const MutableBuffer& into = read.into;
      if (into.size == 0) continue;
      places[{into.device, into.device.is_cuda() ? into.stream : Stream{}}].add(
          read, storages[positions.at(read.storage)]);
      progress_.expect(into.size);
      if (read.untouched && !into.device.is_cuda()) {
        advise_huge_pages({static_cast<std::byte*>(into.data), into.size});
      }
    }
    for (const auto& [place, pieces] : places) {
      if (place.first.is_cuda()) {
        read_to_gpu(pieces, place.first, place.second);
      } else {
        read_to_host(pieces);
      }
    }
  }

 private:
  std::vector<Node> stored_nodes(std::span<const Address> addresses, std::uint64_t& allowance) {
    std::vector<Node> nodes(addresses.size());
    const auto parse = [&](std::size_t i, ByteSpan bytes, int worker) {
      nodes[i] = parse_node(bytes);
      progress_.advance(0, worker);
    };
    allowance -= objects_.fetch(addresses, Form::kNode, parse, allowance);
    return nodes;
  }

  void read_to_host(const Pieces& pieces) {
    objects_.fetch(pieces.chunks, Form::kChunk, [&](std::size_t i, ByteSpan chunk, int worker) {
      if (pieces.cuts[i].untouched) prefault(pieces.destinations[i]);
      pieces.copy(i, chunk, pieces.destinations[i].data());
      progress_.advance(pieces.destinations[i].size(), worker);
    });
  }

  void read_to_gpu(const Pieces& pieces, Device device, Stream stream) {
    const std::size_t batch_size = repository_->gpu_batch_size();
    const auto upload = upload_to_gpu(device, stream, batch_size, hooks_);
    const auto size_of = [&](std::size_t i) { return pieces.destinations[i].size(); };
    for (const kernels::Range batch :
         runs_of(pieces.chunks.size(), batch_size, kMaxBatchItems, size_of)) {
      upload->send(slice(std::span(pieces.destinations), batch), [&](auto targets) {
        objects_.fetch(slice(std::span(pieces.chunks), batch), Form::kChunk,
                       [&](std::size_t i, ByteSpan chunk, int worker) {
                         pieces.copy(batch.begin + i, chunk, targets[i]);
                         progress_.advance(size_of(batch.begin + i), worker);
                       });
      });
    }
    upload->finish();
  }

  std::shared_ptr<const Repository> repository_;
  Hooks hooks_;
  Progress progress_;
  ObjectReader objects_;
};

Reader::Reader(std::shared_ptr<const Repository> repository, Hooks hooks)
    : impl_(std::make_unique<Impl>(std::move(repository), std::move(hooks))) {}
Reader::Reader(Reader&&) noexcept = default;
Reader& Reader::operator=(Reader&&) noexcept = default;
Reader::~Reader() = default;

NameRecord Reader::resolve(const Name& name) { return impl_->resolve(name); }

std::vector<Node> Reader::nodes(std::span<const Address> addresses) {
  return impl_->nodes(addresses);
}

void Reader::read(std::span<const StorageRead> reads) { impl_->read(reads); }

Bytes Reader::read_storage(const Address& storage) {
  Bytes bytes(parse_storage(node(storage)).size);
  const StorageRead whole{storage, 0, {bytes.data(), bytes.size()}};
  read({&whole, 1});
  return bytes;
}

}  // namespace tensorcas
