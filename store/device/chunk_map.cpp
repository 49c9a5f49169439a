#include "store/device/chunk_map.h"

#include <algorithm>
#include <tuple>

#include "support/large_vector.h"

namespace tensorcas {
namespace {

std::vector<ConstBuffer> buffers_of(std::span<const StorageSource> sources) {
  std::vector<ConstBuffer> buffers;
  reserve_large(buffers, sources.size());
  for (const StorageSource& source : sources) buffers.push_back(source.buffer);
  return buffers;
}

}  // namespace

ChunkMap::ChunkMap(std::span<const StorageSource> sources, const GapMasks* masks, Bytes where)
    : ChunkMap(buffers_of(sources), masks, where) {}

ChunkMap::ChunkMap(std::vector<ConstBuffer> buffers, const GapMasks* masks, Bytes where)
    : buffers_(std::move(buffers)) {
  static std::array<std::byte, kChunkSize> stand_in;
  const bool in_memory = where == Bytes::kInMemory;
  std::size_t total_chunks = 0;
  for (const ConstBuffer& buffer : buffers_) {
    if (in_memory) check_buffer(buffer.data, buffer.size);
    total_bytes_ += buffer.size;
    total_chunks += chunk_count(buffer.size);
  }
  reserve_large(addresses_, total_chunks);
  addresses_.resize(total_chunks);

  std::map<std::tuple<Device, Stream, bool>, Group> groups;
  Address* address = addresses_.data();
  for (std::size_t i = 0; i < buffers_.size(); ++i) {
    const auto [data, size, device, given_stream] =
        in_memory ? buffers_[i] : ConstBuffer{nullptr, buffers_[i].size};
    if (size == 0) continue;
    const Stream stream = device.is_cpu() ? Stream{} : given_stream;
    const bool is_masked = masks != nullptr && masks->contains(i);
    const Group empty{device, stream, is_masked ? masks : nullptr};
    Group& group = groups.try_emplace({device, stream, is_masked}, empty).first->second;
    if (groups.size() == 1 && group.buffers.empty()) {  // It is usually the only group.
      reserve_large(group.buffers, buffers_.size());
      reserve_large(group.chunks, total_chunks);
    }
    group.buffers.push_back(buffers_[i]);
    for (std::uint64_t offset = 0; offset < size; offset += kChunkSize) {
      const ByteSpan bytes(
          in_memory ? static_cast<const std::byte*>(data) + offset : stand_in.data(),
          std::min<std::uint64_t>(size - offset, kChunkSize));
      group.chunks.push_back({bytes, static_cast<std::uint32_t>(i),
                              static_cast<std::uint32_t>(offset / kChunkSize), address++});
    }
  }
  for (auto& [where, group] : groups) groups_.push_back(std::move(group));
}

std::vector<Address> addresses_of(std::span<const ChunkMap::Chunk> chunks) {
  std::vector<Address> addresses;
  addresses.reserve(chunks.size());
  for (const ChunkMap::Chunk& chunk : chunks) addresses.push_back(*chunk.address);
  return addresses;
}

}  // namespace tensorcas
