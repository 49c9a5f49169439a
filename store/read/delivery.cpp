#include "store/read/delivery.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/stream_copy.h"
#include "store/codec/gpu_decoder.h"
#include "store/device/copy_path.h"
#include "store/read/chunk_pieces.h"

namespace tensorcas {
namespace {

/// Whether a GPU should decode a chunk of which so many bytes are wanted.
bool suits_a_gpu(const Location& location, std::uint64_t wanted) {
  constexpr std::uint32_t kSmallestWorthDecoding = 512;
  std::uint64_t stored = 0;
  for (std::size_t i = 0; i <= location.bases.size(); ++i) {
    const auto& [pack, slot, is_suspect] = location.at(i);
    if (is_suspect || !decodes_on_gpus(slot.codec)) return false;
    stored += slot.stored_size;
  }
  return location.copy.slot.size >= kSmallestWorthDecoding && stored <= 2 * wanted;
}

std::uint64_t bytes_wanted(const GpuDecodeJob& job) {
  std::uint64_t bytes = 0;
  for (const auto& destination : job.destinations) bytes += destination.bytes.size();
  return bytes;
}

}  // namespace

void Delivery::add(const StorageRead& read, const StoredStorage& storage) {
  constexpr std::size_t kMostPieces = std::size_t{1} << 20;
  const MutableBuffer& into = read.into;
  if (into.size == 0) return;
  Pieces& pieces = places_[{into.device, into.device.is_cpu() ? Stream{} : into.stream}];
  for_each_piece(read, storage, [&](const ChunkPiece& piece) {
    pieces.sources.push_back(
        {piece.chunk, piece.chunk_size, piece.skip, read.untouched && into.device.is_cpu()});
    pieces.destinations.emplace_back(static_cast<std::byte*>(piece.into.data), piece.into.size);
  });
  if (pieces.sources.size() >= kMostPieces) finish();
}

void Delivery::finish() {
  for (const auto& [place, pieces] : std::exchange(places_, {})) {
    if (!place.first.is_cpu()) {
      send_to_gpu(decode_there(pieces, place.first, place.second), place.first, place.second);
    } else {
      const std::vector<MutableByteSpan>& destinations = pieces.destinations;
      fetch(pieces, {0, destinations.size()},
            [&](std::size_t i) { return destinations[i].data(); });
    }
  }
}

std::vector<IndexRange> Delivery::runs_of(const Pieces& pieces, IndexRange range) {
  std::vector<IndexRange> runs;
  for (std::size_t i = range.begin; i < range.end; ++i) {
    const Piece& piece = pieces.sources[i];
    if (runs.empty() || pieces.sources[i - 1].chunk != piece.chunk || piece.skip == 0) {
      runs.push_back({i, i});
    }
    ++runs.back().end;
  }
  return runs;
}

std::vector<Address> Delivery::chunks_of(const Pieces& pieces, std::span<const IndexRange> runs) {
  std::vector<Address> chunks;
  chunks.reserve(runs.size());
  for (const IndexRange run : runs) chunks.push_back(pieces.sources[run.begin].chunk);
  return chunks;
}

void Delivery::fetch(const Pieces& pieces, IndexRange range,
                     const std::function<std::byte*(std::size_t)>& target_of) {
  const std::vector<IndexRange> runs = runs_of(pieces, range);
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
      const ByteSpan part = chunk.subspan(piece.skip, pieces.destinations[i].size());
      if (!piece.untouched) {
        kernels::copy_one_of(runs.size(), part, target_of(i));
      } else if (target_of(i) != chunk.data()) {
        std::memcpy(target_of(i), part.data(), part.size());
      }
      bytes += pieces.destinations[i].size();
    }
    progress_.advance(bytes, worker);
  };
  objects_.fetch(chunks_of(pieces, runs), Form::kChunk, {take, room});
}

Delivery::Pieces Delivery::decode_there(const Pieces& pieces, Device device, Stream stream) {
  if (!device.is_cuda()) return pieces;
  const std::vector<IndexRange> runs = runs_of(pieces, {0, pieces.sources.size()});
  std::vector<ReadJob> chains;
  std::vector<GpuDecodeJob> jobs;
  for (ReadJob& found : objects_.locate_chunks(chunks_of(pieces, runs))) {
    const IndexRange run = runs[found.index];
    const Slot& slot = found.location.copy.slot;
    GpuDecodeJob job{pieces.sources[run.begin].chunk, slot.size, slot.checksum};
    bool fits = true;
    for (std::size_t i = run.begin; i < run.end; ++i) {
      job.destinations.push_back({pieces.sources[i].skip, pieces.destinations[i]});
      fits = fits && pieces.sources[i].chunk_size == slot.size;
    }
    if (!fits || !suits_a_gpu(found.location, bytes_wanted(job))) continue;
    for (std::size_t i = found.location.bases.size() + 1; i-- > 0;) {
      const Slot& layer = found.location.at(i).slot;
      job.layers.push_back({layer.codec, layer.stored_size});
    }
    jobs.push_back(std::move(job));
    chains.push_back(std::move(found));
  }

  std::uint64_t reported = 0;
  const auto fill = [&](IndexRange batch, std::span<std::byte* const> rooms) {
    std::vector<ReadJob> copies;
    std::uint64_t bytes = 0;
    for (std::size_t job = batch.begin; job < batch.end; ++job) {
      for (std::size_t i = jobs[job].layers.size(); i-- > 0;) {
        copies.push_back({copies.size(), {chains[job].location.at(i)}});
      }
      bytes += bytes_wanted(jobs[job]);
    }
    objects_.read_stored(std::move(copies), rooms);
    reported += bytes;
    progress_.advance(bytes);
  };
  const std::vector<std::uint8_t> done = decode_on_gpu(
      device, stream, jobs, {store_.gpu_batch_size(), store_.options.device_budget}, hooks_, fill);

  std::vector<bool> is_delivered(runs.size());
  for (std::size_t job = 0; job < jobs.size(); ++job) {
    is_delivered[chains[job].index] = done[job] != 0;
    if (done[job] != 0) reported -= bytes_wanted(jobs[job]);
  }
  progress_.expect(reported);  // The host reads those a second time.
  Pieces rest;
  for (std::size_t run = 0; run < runs.size(); ++run) {
    for (std::size_t i = runs[run].begin; i < runs[run].end && !is_delivered[run]; ++i) {
      rest.sources.push_back(pieces.sources[i]);
      rest.destinations.push_back(pieces.destinations[i]);
    }
  }
  return rest;
}

void Delivery::send_to_gpu(const Pieces& pieces, Device device, Stream stream) {
  if (pieces.sources.empty()) return;
  const std::size_t batch_size = store_.gpu_batch_size();
  const auto upload = start_upload(device, stream, batch_size, hooks_);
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
