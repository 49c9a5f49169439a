#include "store/read/delivery.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "store/device/copy_path.h"

namespace tensorcas {

void Delivery::add(const StorageRead& read, const StoredStorage& storage) {
  constexpr std::size_t kMostPieces = std::size_t{1} << 20;
  const MutableBuffer& into = read.into;
  if (into.size == 0) return;
  if (read.offset > storage.size || into.size > storage.size - read.offset) {
    throw CorruptError(fmt::format("{} bytes at offset {} lie outside the storage {}, which has {}",
                                   into.size, read.offset, read.storage.hex(), storage.size));
  }
  Pieces& pieces = places_[{into.device, into.device.is_cpu() ? Stream{} : into.stream}];
  MutableByteSpan rest(static_cast<std::byte*>(into.data), into.size);
  for (std::uint64_t offset = read.offset; !rest.empty();) {
    const auto skip = static_cast<std::uint32_t>(offset % kChunkSize);
    const auto chunk_size = static_cast<std::uint32_t>(
        std::min<std::uint64_t>(storage.size - (offset - skip), kChunkSize));
    const std::size_t size = std::min<std::uint64_t>(chunk_size - skip, rest.size());
    pieces.sources.push_back({storage.chunks[offset / kChunkSize], chunk_size, skip,
                              read.untouched && into.device.is_cpu()});
    pieces.destinations.push_back(rest.first(size));
    rest = rest.subspan(size);
    offset += size;
  }
  if (pieces.sources.size() >= kMostPieces) finish();
}

void Delivery::finish() {
  for (const auto& [place, pieces] : std::exchange(places_, {})) {
    if (!place.first.is_cpu()) {
      send_to_gpu(pieces, place.first, place.second);
    } else {
      const std::vector<MutableByteSpan>& destinations = pieces.destinations;
      fetch(pieces, {0, destinations.size()},
            [&](std::size_t i) { return destinations[i].data(); });
    }
  }
}

void Delivery::fetch(const Pieces& pieces, IndexRange range,
                     const std::function<std::byte*(std::size_t)>& target_of) {
  std::vector<Address> chunks;
  std::vector<IndexRange> runs;
  for (std::size_t i = range.begin; i < range.end; ++i) {
    const Piece& piece = pieces.sources[i];
    if (chunks.empty() || chunks.back() != piece.chunk || piece.skip == 0) {
      chunks.push_back(piece.chunk);
      runs.push_back({i, i});
    }
    ++runs.back().end;
  }
  // Fresh memory has nothing to lose, so a whole chunk is decoded right there.
  const auto room = [&](std::size_t run, std::size_t size) -> std::byte* {
    const std::size_t i = runs[run].begin;
    if (!pieces.sources[i].untouched) return nullptr;
    prefault(pieces.destinations[i]);
    return pieces.destinations[i].size() == size ? target_of(i) : nullptr;
  };
  const auto take = [&](std::size_t run, ByteSpan chunk, int worker) {
    std::uint64_t bytes = 0;
    for (std::size_t i = runs[run].begin; i < runs[run].end; ++i) {
      const Piece& piece = pieces.sources[i];
      if (chunk.size() != piece.chunk_size) {
        throw CorruptError("a storage is damaged: the chunk " + piece.chunk.hex() +
                           " has the wrong length for it");
      }
      if (target_of(i) != chunk.data()) {
        std::memcpy(target_of(i), chunk.data() + piece.skip, pieces.destinations[i].size());
      }
      bytes += pieces.destinations[i].size();
    }
    progress_.advance(bytes, worker);
  };
  objects_.fetch(chunks, Form::kChunk, {take, room});
}

void Delivery::send_to_gpu(const Pieces& pieces, Device device, Stream stream) {
  const std::size_t batch_size = store_.gpu_batch_size();
  std::unique_ptr<GpuUpload> upload = upload_to_gpu(device, stream, batch_size, hooks_);
  if (!upload) upload = upload_by_copying(device, stream, batch_size, hooks_);
  const auto size_of = [&](std::size_t i) { return pieces.destinations[i].size(); };
  for (const IndexRange batch :
       batches_of(pieces.sources.size(), batch_size, kMaxBatchItems, size_of)) {
    upload->send(slice(std::span(pieces.destinations), batch), [&](auto targets) {
      fetch(pieces, batch, [&](std::size_t i) { return targets[i - batch.begin]; });
    });
  }
  upload->finish();
}

}  // namespace tensorcas
