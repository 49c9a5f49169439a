#include "store/async/stager.h"

#include <algorithm>

#include "store/device/available_memory.h"
#include "store/device/copy_path.h"
#include "store/write/chunk_hasher.h"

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

Stager::Stager(const StoreContext& store, SaveQueue& queue, StagingQueue& staged,
               const Hooks& hooks, std::function<void()> before_waiting)
    : store_(store),
      queue_(queue),
      staged_chunks_(staged),
      hooks_(hooks),
      progress_(hooks),
      before_waiting_(std::move(before_waiting)),
      host_limit_(host_limit_for(store.options, queue.staging_budget(Device::cpu()))) {}

AddressSet Stager::run(const SaveOptions& options) {
  const ChunkMap& map = staged_chunks_.map;
  progress_.expect(map.total_bytes());
  auto gpus = hash_on_gpus(map, hooks_);
  if (std::ranges::any_of(gpus, [](const auto& gpu) { return gpu != nullptr; })) {
    // In this order, a pending save's chunks are either promised or in the index.
    promised_ = queue_.promises();
    logs_ = std::vector<std::optional<IndexedLog>>(store_.options.threads);
    stored_ = std::vector<std::optional<ReuseSet>>(logs_.size());
    staged_chunks_.marker = std::make_shared<Marker>(*store_.backend, store_.open_log().position());
    // Exit handlers run last to first, and the CUDA runtime has registered its own by now.
    [[maybe_unused]] static const int registered = std::atexit(finish_saves_at_exit);
  }
  for (std::size_t i = 0; i < gpus.size(); ++i) {
    const ChunkMap::Group& group = map.groups()[i];
    // Moving it frees its share of the device budget for the next stream.
    if (!gpus[i] || !stage_from_gpu(group, std::move(gpus[i]), options)) stage_copies(group);
  }
  stored_.clear();
  logs_.clear();
  return std::move(staged_);
}

bool Stager::stage_from_gpu(const ChunkMap::Group& group, std::shared_ptr<GpuChunks>&& started,
                            const SaveOptions& options) {
  const std::shared_ptr<GpuChunks> gpu = std::move(started);
  gpu->collect_addresses();
  AddressSet chosen = staged_;
  const auto missing = [&](auto addresses, int worker) { return find_missing(addresses, worker); };
  std::vector<std::uint8_t> flags =
      options.verify ? std::vector<std::uint8_t>(group.chunks.size(), 1)
                     : flag_new_chunks(group.chunks, store_.options.threads, missing, chosen);
  auto encoding = gpu_encode_options(store_, staged_chunks_.sources,
                                     [&](auto bases) { return find_missing(bases); });
  if (encoding && (options.verify || options.parent == "")) encoding->find_missing = nullptr;
  try {
    if (encoding && stage_encoded(group, flags, *encoding, hooks_, *this)) {
      std::ranges::fill(flags, 0);
    }
    gpu->stage(flags, store_.gpu_batch_size(), *this);
  } catch (const NoScratchMemory&) {
    return false;
  }
  staged_ = std::move(chosen);
  staged_chunks_.hashed_on_gpus.push_back(&group);
  for (const ConstBuffer& buffer : group.buffers) progress_.advance(buffer.size);
  return true;
}

std::uint64_t Stager::host_room() {
  return host_limit_ - std::min(host_limit_, queue_.staging_budget(Device::cpu()).in_use());
}

Lease Stager::reserve_host(std::uint64_t bytes) {
  const std::uint64_t room = host_room();
  store_.kept_bases.get().set_limit(room - std::min(room, bytes));
  return reserve(Device::cpu(), bytes, host_limit_);
}

Lease Stager::reserve_device(Device device, std::uint64_t bytes) {
  const std::uint64_t budget = store_.options.device_budget;
  return reserve(device, bytes, budget != 0 ? budget : 2 * store_.gpu_batch_size());
}

Lease Stager::try_reserve_device(Device device, std::uint64_t bytes) {
  return queue_.staging_budget(device).try_acquire(bytes, store_.options.device_budget);
}

Lease Stager::reserve(Device device, std::uint64_t bytes, std::uint64_t limit) {
  return queue_.staging_budget(device).acquire(bytes, limit, [&] {
    before_waiting_();
    progress_.advance(0);
  });
}

void Stager::stage_copies(const ChunkMap::Group& group) {
  const Chunks chunks = group.chunks;
  const int threads = group.device.is_cpu() ? store_.options.threads : 1;
  constexpr std::size_t kBlockSize = BlockPool::kBlockSize;
  constexpr std::size_t kMostBlocksInABatch = 32;
  const std::size_t step =
      std::clamp<std::size_t>(host_limit_ / 4 / kBlockSize, 1, kMostBlocksInABatch);
  const auto blocks = batches_of(chunks.size(), kBlockSize, kMaxBatchItems,
                                 [&](std::size_t i) { return chunks[i].bytes.size(); });
  for (std::size_t first = 0; first < blocks.size(); first += step) {
    const auto runs = slice(std::span(blocks), {first, std::min(blocks.size(), first + step)});
    auto batch = std::make_unique<HostBatch>();
    batch->lease = reserve_host(runs.size() * kBlockSize);
    batch->blocks.resize(runs.size());
    batch->chunks.resize(runs.back().end - runs.front().begin);
    parallel_for(runs.size(), threads, [&](std::size_t run, int worker) {
      batch->blocks[run] = store_.staging_blocks.get().acquire();
      StagedChunk* staged = &batch->chunks[runs[run].begin - runs.front().begin];
      progress_.advance(
          copy_chunks(group, slice(chunks, runs[run]), batch->blocks[run].get(), staged, hooks_),
          worker);
    });
    hand_over(std::move(batch));
  }
}

/// A chunk is missing if it is neither stored nor promised by a pending save.
std::vector<std::uint8_t> Stager::find_missing(std::span<const Address> addresses, int worker) {
  if (!stored_[worker]) {
    IndexedLog& log = logs_[worker].emplace(store_.open_log());
    stored_[worker].emplace(log, log, *store_.backend, staged_chunks_.marker->position());
  }
  const auto found = stored_[worker]->reuse(addresses);
  std::vector<std::uint8_t> missing(addresses.size());
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    const auto holds = [&](const auto& promise) { return promise->contains(addresses[i]); };
    if (!found[i] && std::ranges::none_of(promised_, holds)) missing[i] = 1;
  }
  return missing;
}

std::vector<std::uint8_t> Stager::find_missing(std::span<const Address> addresses) {
  std::vector<std::uint8_t> missing(addresses.size());
  parallel_ranges(
      addresses.size(), kLookupBatch, store_.options.threads, [&](IndexRange range, int worker) {
        std::ranges::copy(find_missing(slice(addresses, range), worker), &missing[range.begin]);
      });
  return missing;
}

}  // namespace tensorcas
