#include "store/save/chunk_writer.h"

#include <algorithm>

#include "kernels/cpu/blake3.h"
#include "store/copy_path.h"

namespace tensorcas {
namespace {

/// Runs that fit a core's cache, so that small chunks share a lookup.
template <class Item>
std::vector<IndexRange> cache_sized_runs(std::span<const Item> items) {
  return runs_of(items.size(), kChunkSize, kLookupBatch,
                 [&](std::size_t i) { return items[i].bytes.size(); });
}

template <class Item>
std::uint64_t bytes_in(std::span<const Item> items) {
  std::uint64_t bytes = 0;
  for (const Item& item : items) bytes += item.bytes.size();
  return bytes;
}

}  // namespace

ChunkWriter::ChunkWriter(const Repository& repository, ObjectWriter& objects, Progress& progress,
                         std::vector<BufferHints> hints)
    : repository_(repository),
      objects_(objects),
      progress_(progress),
      hints_(std::move(hints)),
      backoffs_(hints_.size()) {}

void ChunkWriter::put(const ChunkMap& map, const Hooks& hooks) {
  progress_.expect(map.total_bytes());
  const auto gpus = hash_on_gpus(map, hooks);
  for (std::size_t i = 0; i < gpus.size(); ++i) {
    const ChunkMap::Place& place = map.places()[i];
    if (place.device.is_cpu()) {
      put_from_host(place);
    } else if (!gpus[i] || !put_from_gpu(place.chunks, *gpus[i])) {
      download_by_copying(place, repository_.gpu_batch_size(), hooks,
                          [&](auto batch) { put_downloaded(batch); });
    }
  }
}

void ChunkWriter::put(const ChunkMap& map, const FetchBytes& fetch) {
  progress_.expect(map.total_bytes());
  if (map.places().empty()) return;
  const Chunks chunks = map.places().front().chunks;
  const auto runs = cache_sized_runs(chunks);
  std::vector<std::optional<AlignedBuffer>> copies(repository_.options.threads);
  parallel_for(runs.size(), repository_.options.threads, [&](std::size_t run, int worker) {
    std::optional<AlignedBuffer>& copy = copies[worker];
    if (!copy) copy.emplace(kChunkSize);
    std::vector<StagedChunk> staged;
    std::size_t used = 0;
    for (const ChunkMap::Chunk& chunk : slice(chunks, runs[run])) {
      const MutableByteSpan bytes(copy->data() + used, chunk.bytes.size());
      fetch(chunk.buffer, std::uint64_t{chunk.position} * kChunkSize, bytes);
      staged.push_back({&chunk, bytes});
      used += bytes.size();
    }
    put_staged(staged, worker);
    progress_.advance(used, worker);
  });
}

void ChunkWriter::put(Capture& capture) {
  const auto put_needed = [&](std::span<const StagedChunk> chunks) {
    std::vector<StagedChunk> needed;
    std::ranges::copy_if(chunks, std::back_inserter(needed),
                         [&](const StagedChunk& chunk) { return capture.needs(*chunk.source); });
    put_batch(needed);
  };
  while (const auto batch = capture.pop()) batch->drain(put_needed);
  for (const ChunkMap::Place* place : capture.hashed_on_gpus) {
    std::vector<ChunkMap::Chunk> kept;
    std::ranges::copy_if(place->chunks, std::back_inserter(kept),
                         [&](const ChunkMap::Chunk& chunk) { return capture.keeps(chunk.buffer); });
    if (std::ranges::count(missing_once(kept), 1) != 0) {
      throw ConflictError(
          "chunks that it left on the GPU are not in the store, because an earlier save failed, a "
          "pack was deleted, or another stream changed a tensor during the call; save it again");
    }
  }
}

void ChunkWriter::put_from_host(const ChunkMap::Place& place) {
  const Chunks chunks = place.chunks;
  struct Worker {
    AlignedBuffer copy{kChunkSize};
    // A stored chunk is best hashed in place, and a new one copied first. Neighbours tend to agree.
    bool last_was_new = true;
  };
  std::vector<Worker> workers(repository_.options.threads);
  const auto runs = cache_sized_runs(chunks);
  const auto runs_per_task = std::clamp<std::size_t>(runs.size() / workers.size(), 1, 4);
  parallel_ranges(runs.size(), runs_per_task, repository_.options.threads,
                  [&](IndexRange task, int index) {
                    Worker& worker = workers[index];
                    for (const IndexRange range : slice(std::span(runs), task)) {
                      const Chunks run = slice(chunks, range);
                      if (worker.last_was_new || !all_stored(run, index)) {
                        std::vector<StagedChunk> staged(run.size());
                        copy_chunks(place, run, worker.copy.data(), staged.data(), {});
                        worker.last_was_new = put_staged(staged, index);
                      }
                      progress_.advance(bytes_in(run), index);
                    }
                  });
}

bool ChunkWriter::all_stored(Chunks chunks, int worker) {
  for (const ChunkMap::Chunk& chunk : chunks) *chunk.address = kernels::blake3(chunk.bytes);
  const auto missing = objects_.missing(addresses_of(chunks), worker);
  return std::count(missing.begin(), missing.end(), 1) == 0;
}

bool ChunkWriter::put_from_gpu(Chunks chunks, GpuChunks& gpu) try {
  const auto download = [&](std::span<const std::uint8_t> flags) {
    gpu.download(flags, repository_.gpu_batch_size(), [&](auto batch) { put_downloaded(batch); });
  };
  gpu.collect_addresses();
  std::vector<std::uint8_t> flags = missing_once(chunks);
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    if (flags[i] == 0) progress_.advance(chunks[i].bytes.size());
  }
  download(flags);

  // If a chunk changed between its two hashes, its twins still have an address that nobody wrote.
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    flags[i] = objects_.holds_all({chunks[i].address, 1}) ? 0 : 1;
    if (flags[i] != 0) progress_.expect(chunks[i].bytes.size());
  }
  download(flags);
  return true;
} catch (const NoScratchMemory&) {
  progress_.expect(bytes_in(chunks));
  return false;
}

void ChunkWriter::put_downloaded(std::span<const StagedChunk> batch) {
  downloaded_bytes_ += bytes_in(batch);
  put_batch(batch);
}

/// Flags the first chunk with each address that is missing.
std::vector<std::uint8_t> ChunkWriter::missing_once(Chunks chunks) {
  std::vector<std::uint8_t> flags;
  std::unordered_set<Address> flagged;
  while (!chunks.empty()) {
    const auto addresses = addresses_of(chunks.first(std::min(chunks.size(), kLookupBatch)));
    const auto missing = objects_.missing(addresses, 0);
    for (std::size_t i = 0; i < addresses.size(); ++i) {
      flags.push_back(missing[i] != 0 && flagged.insert(addresses[i]).second ? 1 : 0);
    }
    chunks = chunks.subspan(addresses.size());
  }
  return flags;
}

void ChunkWriter::put_batch(std::span<const StagedChunk> batch) {
  const auto runs = cache_sized_runs(batch);
  parallel_for(runs.size(), repository_.options.threads, [&](std::size_t i, int worker) {
    put_staged(slice(batch, runs[i]), worker);
    progress_.advance(bytes_in(slice(batch, runs[i])), worker);
  });
}

bool ChunkWriter::put_staged(std::span<const StagedChunk> staged, int worker) {
  std::vector<Address> addresses;
  addresses.reserve(staged.size());
  for (const auto& [source, bytes, address] : staged) {
    addresses.push_back(*source->address = address ? *address : kernels::blake3(bytes));
  }
  const auto claimed = objects_.claim(addresses, worker);
  for (std::size_t i = 0; i < staged.size(); ++i) {
    if (claimed[i] != 0) write(staged[i], worker);
  }
  return std::count(claimed.begin(), claimed.end(), 1) != 0;
}

void ChunkWriter::write(const StagedChunk& chunk, int worker) {
  const auto& [original, buffer, position, address] = *chunk.source;
  const auto& [elements, parents] = hints_[buffer];
  if (position < parents.size() && chunk.bytes.size() >= kSmallestDelta &&
      backoffs_[buffer].should_try()) {
    backoffs_[buffer].record(
        objects_.write_after(parents[position], *address, chunk.bytes, elements, worker));
  } else {
    objects_.write(*address, Form::kChunk, chunk.bytes, elements, worker);
  }
}

void ChunkWriter::Backoff::record(bool paid) {
  constexpr int kMostDoublings = 5;
  const int failures = paid ? failures_ = 0 : ++failures_;
  skips_ = (1 << std::min(failures, kMostDoublings)) - 2;
}

}  // namespace tensorcas
