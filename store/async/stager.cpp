#include "store/async/stager.h"

#include <algorithm>

#include "store/async/available_memory.h"
#include "store/copy_path.h"
#include "store/save/reliance.h"

namespace tensorcas {
namespace {

struct HostBatch final : StagedBatch {
  Lease lease;
  std::vector<BlockPool::Block> blocks;
  std::vector<StagedChunk> chunks;

  void drain(const ConsumeChunks& consume) override { consume(chunks); }
};

std::uint64_t host_limit_for(const StoreOptions& options, Budget& budget) {
  if (options.host_budget != 0) return options.host_budget;
  return default_host_budget(budget.in_use());
}

}  // namespace

Stager::Stager(const Repository& repository, SaveQueue& queue, Capture& capture, const Hooks& hooks,
               std::function<void()> before_waiting)
    : repository_(repository),
      queue_(queue),
      capture_(capture),
      hooks_(hooks),
      progress_(hooks),
      before_waiting_(std::move(before_waiting)),
      host_limit_(host_limit_for(repository.options, queue.staging_budget(Device::cpu()))) {}

AddressSet Stager::run(bool all_chunks) {
  const ChunkMap& map = capture_.map;
  progress_.expect(map.total_bytes());
  auto gpus = hash_on_gpus(map, hooks_);
  if (std::ranges::any_of(gpus, [](const auto& gpu) { return gpu != nullptr; })) {
    // In this order, a pending save's chunks are either promised or in the index.
    promised_ = queue_.promises();
    capture_.marker =
        std::make_shared<Marker>(*repository_.backend, Catalog(repository_).position());
    // Exit handlers run last to first, and the CUDA runtime has registered its own by now.
    [[maybe_unused]] static const int registered = std::atexit(finish_saves_at_exit);
  }
  for (std::size_t i = 0; i < gpus.size(); ++i) {
    const ChunkMap::Place& place = map.places()[i];
    // Moving it frees its share of the device budget for the next stream.
    if (!gpus[i] || !stage_from_gpu(place, std::move(gpus[i]), all_chunks)) stage_copies(place);
  }
  return std::move(staged_);
}

bool Stager::stage_from_gpu(const ChunkMap::Place& place, std::shared_ptr<GpuChunks>&& started,
                            bool all_chunks) {
  const std::shared_ptr<GpuChunks> gpu = std::move(started);
  gpu->collect_addresses();
  AddressSet chosen;
  const std::vector<std::uint8_t> flags = all_chunks
                                              ? std::vector<std::uint8_t>(place.chunks.size(), 1)
                                              : flag_new(place.chunks, chosen);
  try {
    gpu->stage(flags, repository_.gpu_batch_size(), *this);
  } catch (const NoScratchMemory&) {
    return false;
  }
  staged_.merge(chosen);
  capture_.hashed_on_gpus.push_back(&place);
  for (std::size_t i = 0; i < flags.size(); ++i) {
    if (flags[i] != 0) capture_.downloaded_bytes += place.chunks[i].bytes.size();
  }
  for (const ConstBuffer& buffer : place.buffers) progress_.advance(buffer.size);
  return true;
}

std::uint64_t Stager::host_room() {
  return host_limit_ - std::min(host_limit_, queue_.staging_budget(Device::cpu()).in_use());
}

Lease Stager::reserve_host(std::uint64_t bytes) {
  return reserve(Device::cpu(), bytes, host_limit_);
}

Lease Stager::reserve_device(Device device, std::uint64_t bytes) {
  const std::uint64_t budget = repository_.options.device_budget;
  return reserve(device, bytes, budget != 0 ? budget : 2 * repository_.gpu_batch_size());
}

Lease Stager::try_reserve_device(Device device, std::uint64_t bytes) {
  return queue_.staging_budget(device).try_acquire(bytes, repository_.options.device_budget);
}

Lease Stager::reserve(Device device, std::uint64_t bytes, std::uint64_t limit) {
  return queue_.staging_budget(device).acquire(bytes, limit, [&] {
    before_waiting_();
    progress_.advance(0);
  });
}

void Stager::stage_copies(const ChunkMap::Place& place) {
  const Chunks chunks = place.chunks;
  const int threads = place.device.is_cpu() ? repository_.options.threads : 1;
  constexpr std::size_t kBlockSize = BlockPool::kBlockSize;
  constexpr std::size_t kMostBlocksInABatch = 32;
  const std::size_t step =
      std::clamp<std::size_t>(host_limit_ / 4 / kBlockSize, 1, kMostBlocksInABatch);
  const auto blocks = runs_of(chunks.size(), kBlockSize, kMaxBatchItems,
                              [&](std::size_t i) { return chunks[i].bytes.size(); });
  for (std::size_t first = 0; first < blocks.size(); first += step) {
    const auto runs = slice(std::span(blocks), {first, std::min(blocks.size(), first + step)});
    auto batch = std::make_unique<HostBatch>();
    batch->lease = reserve_host(runs.size() * kBlockSize);
    batch->blocks.resize(runs.size());
    batch->chunks.resize(runs.back().end - runs.front().begin);
    parallel_for(runs.size(), threads, [&](std::size_t run, int worker) {
      batch->blocks[run] = repository_.staging_blocks.get().acquire();
      StagedChunk* staged = &batch->chunks[runs[run].begin - runs.front().begin];
      progress_.advance(
          copy_chunks(place, slice(chunks, runs[run]), batch->blocks[run].get(), staged, hooks_),
          worker);
    });
    hand_over(std::move(batch));
  }
  if (place.device.is_cpu()) return;
  for (const ConstBuffer& buffer : place.buffers) capture_.downloaded_bytes += buffer.size;
}

/// Flags the first chunk with each address that is neither stored nor on its way, and adds that
/// address to `chosen`.
std::vector<std::uint8_t> Stager::flag_new(Chunks chunks, AddressSet& chosen) {
  std::vector<std::uint8_t> flags(chunks.size());
  struct Lookup {
    Lookup(const Repository& repository, std::uint64_t began_at)
        : catalog(repository), reliance(catalog, *repository.backend, began_at) {}
    Catalog catalog;
    Reliance reliance;
  };
  std::vector<std::optional<Lookup>> lookups(repository_.options.threads);
  parallel_ranges(
      chunks.size(), kLookupBatch, repository_.options.threads, [&](IndexRange range, int worker) {
        std::optional<Lookup>& lookup = lookups[worker];
        if (!lookup) lookup.emplace(repository_, capture_.marker->position());
        const std::vector<Address> addresses = addresses_of(slice(chunks, range));
        const auto missing = lookup->reliance.count_on(addresses);
        for (std::size_t i = 0; i < addresses.size(); ++i) {
          const auto holds = [&](const auto& promise) { return promise->contains(addresses[i]); };
          flags[range.begin + i] =
              missing[i] != 0 && std::ranges::none_of(promised_, holds) ? 1 : 0;
        }
      });
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    const Address& address = *chunks[i].address;
    if (flags[i] != 0 && (staged_.contains(address) || !chosen.insert(address).second))
      flags[i] = 0;
  }
  return flags;
}

}  // namespace tensorcas
