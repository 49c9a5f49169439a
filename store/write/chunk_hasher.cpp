#include "store/write/chunk_hasher.h"

#include <algorithm>

#include "kernels/cpu/blake3.h"
#include "store/device/copy_path.h"

namespace tensorcas {
namespace {

std::size_t plain_size(const ChunkMap::Chunk& chunk) { return chunk.bytes.size(); }
std::size_t plain_size(const StagedChunk& copy) { return copy.source->bytes.size(); }

/// Runs that fit a core's cache, so that small chunks share a lookup.
template <class Item>
std::vector<IndexRange> cache_sized_runs(std::span<const Item> items) {
  return batches_of(items.size(), kChunkSize, kLookupBatch,
                    [&](std::size_t i) { return plain_size(items[i]); });
}

template <class Item>
std::uint64_t bytes_in(std::span<const Item> items) {
  std::uint64_t bytes = 0;
  for (const Item& item : items) bytes += plain_size(item);
  return bytes;
}

}  // namespace

std::optional<GpuEncodeOptions> gpu_encode_options(const StoreContext& store,
                                                   std::span<const StorageSource> sources,
                                                   GpuEncodeOptions::FindMissing find_missing) {
  if (store.options.compression != Compression::kAuto) return std::nullopt;
  return GpuEncodeOptions{sources, store.gpu_batch_size(), store.options.device_budget,
                          store.backend->location(), std::move(find_missing)};
}

void ChunkHasher::hash_memory(const Hooks& hooks, const std::optional<GpuEncodeOptions>& encoding) {
  progress_.expect(map_.total_bytes());
  const auto gpus = hash_on_gpus(map_, hooks);
  for (std::size_t i = 0; i < gpus.size(); ++i) {
    const ChunkMap::Group& group = map_.groups()[i];
    if (group.device.is_cpu()) {
      hash_on_host(group);
    } else if (!gpus[i] || !download_new(group, *gpus[i], hooks, encoding)) {
      download_by_copying(group, store_.gpu_batch_size(), hooks,
                          [&](auto batch) { pass_on_batch(batch); });
    }
  }
}

void ChunkHasher::hash_fetched(const FetchBytes& fetch) {
  progress_.expect(map_.total_bytes());
  if (map_.groups().empty()) return;
  const Chunks chunks = map_.groups().front().chunks;
  const auto runs = cache_sized_runs(chunks);
  std::vector<std::optional<AlignedBuffer>> copies(store_.options.threads);
  parallel_for(runs.size(), store_.options.threads, [&](std::size_t run, int worker) {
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
    pass_on(staged, worker);
    progress_.advance(used, worker);
  });
}

void ChunkHasher::hash_staged(StagingQueue& staged) {
  while (const auto batch = staged.pop()) {
    batch->drain([&](auto copies) { pass_on_batch(copies, &staged); });
  }
  for (const ChunkMap::Group* group : staged.hashed_on_gpus) {
    std::vector<ChunkMap::Chunk> kept;
    std::ranges::copy_if(group->chunks, std::back_inserter(kept),
                         [&](const ChunkMap::Chunk& chunk) { return staged.keeps(chunk.buffer); });
    if (std::ranges::count(flag_new(kept), 1) != 0) {
      throw ConflictError(
          "chunks that it left on the GPU are not in the store, because an earlier save failed, a "
          "pack was deleted, or another stream changed a tensor during the call; save it again");
    }
  }
}

void ChunkHasher::hash_on_host(const ChunkMap::Group& group) {
  const Chunks chunks = group.chunks;
  struct Worker {
    AlignedBuffer copy{kChunkSize};
    // A stored chunk is best hashed in place, and a new one copied first. Neighbours tend to agree.
    bool last_was_new = true;
  };
  std::vector<Worker> workers(store_.options.threads);
  const auto runs = cache_sized_runs(chunks);
  const auto runs_per_task = std::clamp<std::size_t>(runs.size() / (2 * workers.size()), 1, 4);
  parallel_ranges(
      runs.size(), runs_per_task, store_.options.threads, [&](IndexRange task, int index) {
        Worker& worker = workers[index];
        for (const IndexRange range : slice(std::span(runs), task)) {
          const Chunks run = slice(chunks, range);
          if (worker.last_was_new || group.masks != nullptr || !all_stored(run, index)) {
            std::vector<StagedChunk> staged(run.size());
            copy_chunks(group, run, worker.copy.data(), staged.data(), {});
            worker.last_was_new = pass_on(staged, index);
          }
          progress_.advance(bytes_in(run), index);
        }
      });
}

bool ChunkHasher::all_stored(Chunks chunks, int worker) {
  for (const ChunkMap::Chunk& chunk : chunks) *chunk.address = kernels::blake3(chunk.bytes);
  const auto missing = deduplicator_.missing(addresses_of(chunks), worker);
  return std::count(missing.begin(), missing.end(), 1) == 0;
}

bool ChunkHasher::download_new(const ChunkMap::Group& group, GpuChunks& gpu, const Hooks& hooks,
                               const std::optional<GpuEncodeOptions>& encoding) try {
  const Chunks chunks = group.chunks;
  const ConsumeChunks consume = [&](auto batch) { pass_on_batch(batch); };
  const auto download = [&](std::span<const std::uint8_t> flags) {
    gpu.download(flags, store_.gpu_batch_size(), consume);
  };
  gpu.collect_addresses();
  std::vector<std::uint8_t> flags = flag_new(chunks);
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    if (flags[i] == 0) progress_.advance(chunks[i].bytes.size());
  }
  if (!encoding || !download_encoded(group, flags, *encoding, hooks, consume)) download(flags);

  // If a chunk changed between its two hashes, its twins still have an address that nobody wrote.
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    flags[i] = deduplicator_.holds_all({chunks[i].address, 1}) ? 0 : 1;
    if (flags[i] != 0) progress_.expect(chunks[i].bytes.size());
  }
  download(flags);
  return true;
} catch (const NoScratchMemory&) {
  progress_.expect(bytes_in(Chunks(group.chunks)));
  return false;
}

std::vector<std::uint8_t> ChunkHasher::flag_new(Chunks chunks) {
  const auto missing = [&](auto addresses, int worker) {
    return deduplicator_.missing(addresses, worker);
  };
  AddressSet chosen;
  return flag_new_chunks(chunks, store_.options.threads, missing, chosen);
}

void ChunkHasher::pass_on_batch(std::span<const StagedChunk> batch, const StagingQueue* staged) {
  std::vector<StagedChunk> needed;
  std::vector<const StagedChunk*> samples;
  for (const StagedChunk& copy : batch) {
    if (!map_.buffers()[copy.source->buffer].device.is_cpu())
      downloaded_bytes_ += copy.bytes.size();
    if (staged == nullptr || staged->needs(*copy.source)) needed.push_back(copy);
    if (copy.encoding != nullptr && gpu_results_.must_verify(copy)) samples.push_back(&copy);
  }
  parallel_for(samples.size(), store_.options.threads,
               [&](std::size_t i, int worker) { gpu_results_.verify(*samples[i], worker); });
  const auto runs = cache_sized_runs<StagedChunk>(needed);
  parallel_for(runs.size(), store_.options.threads, [&](std::size_t i, int worker) {
    const auto copies = slice<const StagedChunk>(needed, runs[i]);
    pass_on(copies, worker);
    progress_.advance(bytes_in(copies), worker);
  });
}

bool ChunkHasher::pass_on(std::span<const StagedChunk> copies, int worker) {
  for (const auto& [source, bytes, address, encoding] : copies) {
    *source->address = address ? *address : kernels::blake3(bytes);
  }
  return next_(copies, worker);
}

}  // namespace tensorcas
