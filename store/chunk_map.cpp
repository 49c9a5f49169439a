#include "store/chunk_map.h"

#include <algorithm>
#include <map>

#include "store/format/node_kinds.h"

namespace tensorcas {
namespace {

std::vector<ConstBuffer> buffers_of(std::span<const StorageSource> sources) {
  std::vector<ConstBuffer> buffers;
  buffers.reserve(sources.size());
  for (const StorageSource& source : sources) buffers.push_back(source.buffer);
  return buffers;
}

}  // namespace

ChunkMap::ChunkMap(std::span<const StorageSource> sources, Bytes where)
    : ChunkMap(buffers_of(sources), where) {}

ChunkMap::ChunkMap(std::span<const ConstBuffer> buffers, Bytes where) {
  static std::array<std::byte, kChunkSize> stand_in;
  const bool in_memory = where == Bytes::kInMemory;
  std::size_t total_chunks = 0;
  for (const ConstBuffer& buffer : buffers) {
    if (in_memory) check_buffer(buffer.data, buffer.size);
    total_bytes_ += sizes_.emplace_back(buffer.size);
    total_chunks += chunk_count(buffer.size);
  }
  addresses_.resize(total_chunks);

  std::map<std::pair<Device, Stream>, Place> places;
  Address* address = addresses_.data();
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const auto [data, size, device, given_stream] =
        in_memory ? buffers[i] : ConstBuffer{nullptr, buffers[i].size};
    if (size == 0) continue;
    const Stream stream = device.is_cpu() ? Stream{} : given_stream;
    Place& place = places.try_emplace({device, stream}, Place{device, stream}).first->second;
    if (places.size() == 1) place.chunks.reserve(total_chunks);  // Usually the only place.
    place.buffers.push_back(buffers[i]);
    for (std::uint64_t offset = 0; offset < size; offset += kChunkSize) {
      const ByteSpan bytes(
          in_memory ? static_cast<const std::byte*>(data) + offset : stand_in.data(),
          std::min<std::uint64_t>(size - offset, kChunkSize));
      place.chunks.push_back({bytes, static_cast<std::uint32_t>(i),
                              static_cast<std::uint32_t>(offset / kChunkSize), address++});
    }
  }
  for (auto& [where, place] : places) places_.push_back(std::move(place));
}

std::vector<Node> ChunkMap::storage_nodes() const {
  std::vector<Node> nodes;
  nodes.reserve(sizes_.size());
  std::span<const Address> rest = addresses_;
  for (const std::uint64_t size : sizes_) {
    nodes.push_back(storage_node(size, rest.first(chunk_count(size))));
    rest = rest.subspan(chunk_count(size));
  }
  return nodes;
}

std::vector<Address> addresses_of(std::span<const ChunkMap::Chunk> chunks) {
  std::vector<Address> addresses;
  addresses.reserve(chunks.size());
  for (const ChunkMap::Chunk& chunk : chunks) addresses.push_back(*chunk.address);
  return addresses;
}

}  // namespace tensorcas
