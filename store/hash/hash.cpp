#include "tensorcas/hash.h"

#include "kernels/cpu/blake3.h"
#include "store/device/copy_path.h"
#include "store/device/gpu_hashes.h"
#include "store/format/node_kinds.h"
#include "support/layouts.h"
#include "support/progress.h"
#include "tensorcas/display.h"

namespace tensorcas {
namespace {

void hash_on_host(std::span<const ChunkMap::Chunk> chunks, int threads, Progress& progress) {
  const auto tasks = batches_of(chunks.size(), 8 * kChunkSize, 4096,
                                [&](std::size_t i) { return chunks[i].bytes.size(); });
  parallel_for(tasks.size(), threads, [&](std::size_t task, int worker) {
    std::uint64_t bytes = 0;
    for (const ChunkMap::Chunk& chunk : slice(chunks, tasks[task])) {
      *chunk.address = kernels::blake3(chunk.bytes);
      bytes += chunk.bytes.size();
    }
    progress.advance(bytes, worker);
  });
}

void hash_copies(const ChunkMap::Group& group, int threads, const Hooks& hooks,
                 Progress& progress) {
  constexpr std::size_t kBatchSize = 64 * kChunkSize;
  download_by_copying(group, kBatchSize, hooks, [&](std::span<const StagedChunk> batch) {
    std::vector<ChunkMap::Chunk> copies;
    for (const StagedChunk& each : batch) copies.emplace_back(*each.source).bytes = each.bytes;
    hash_on_host(copies, threads, progress);
  });
}

void fill_addresses(const ChunkMap& map, int threads, const Hooks& hooks) {
  Progress progress(hooks);
  progress.expect(map.total_bytes());
  const auto gpus = hash_on_gpus(map, hooks);
  for (std::size_t i = 0; i < gpus.size(); ++i) {
    const ChunkMap::Group& group = map.groups()[i];
    if (gpus[i]) {
      gpus[i]->collect_addresses();
      for (const ConstBuffer& buffer : group.buffers) progress.advance(buffer.size);
    } else if (group.device.is_cpu()) {
      hash_on_host(group.chunks, threads, progress);
    } else {
      hash_copies(group, threads, hooks, progress);
    }
  }
}

/// The tensor's values in row-major order, at offset 0. They lie in `copy` if they had to be moved.
ConstTensor row_major(const ConstTensor& tensor, Bytes& copy) {
  const Layout& layout = tensor.layout;
  check_buffer(tensor.storage.data, tensor.storage.size);
  check_bounds({}, layout, tensor.storage.size);
  Layout canonical = Layout::contiguous(layout.dtype, layout.shape);

  ConstBuffer values = tensor.storage;
  values.size = canonical.extent();
  if (layout.has_same_bytes_as(canonical)) {
    if (values.size > 0) values.data = static_cast<const std::byte*>(values.data) + layout.offset;
  } else if (!values.device.is_cpu() || layout.conjugated || layout.negated) {
    throw InvalidArgumentError("cannot digest this " + describe(layout) + " on " +
                               values.device.str() +
                               "; pass a contiguous copy that is neither conjugated nor negated");
  } else {
    copy.resize(values.size);
    copy_values(layout, tensor.storage.data, canonical, copy.data());
    values.data = copy.data();
  }
  return {std::move(canonical), values};
}

}  // namespace

Address blake3(ByteSpan bytes, int threads) {
  return kernels::blake3(bytes, kernels::Blake3Mode::plain(), threads);
}

std::vector<Address> hash_chunks(std::span<const ConstBuffer> buffers, int threads,
                                 const Hooks& hooks) {
  const ChunkMap map(std::vector(buffers.begin(), buffers.end()));
  fill_addresses(map, threads, hooks);
  return map.addresses();
}

std::vector<Address> hash_storages(std::span<const ConstBuffer> buffers, int threads,
                                   const Hooks& hooks) {
  const ChunkMap map(std::vector(buffers.begin(), buffers.end()));
  fill_addresses(map, threads, hooks);
  std::vector<Address> addresses;
  for (const Node& node : storage_nodes(buffers, map.addresses()))
    addresses.push_back(node.address());
  return addresses;
}

Address digest(const ConstTensor& tensor, int threads, const Hooks& hooks) {
  Bytes copy;
  const auto [layout, values] = row_major(tensor, copy);
  return tensor_node({layout, hash_storages({&values, 1}, threads, hooks).front()}).address();
}

struct PendingDigests::Work {
  std::vector<Layout> layouts;
  std::optional<ChunkMap> map;
  std::vector<std::unique_ptr<GpuHashes>> launches;
};

PendingDigests::PendingDigests(std::span<const ConstTensor> tensors, int threads,
                               const Hooks& hooks)
    : work_(std::make_unique<Work>()) {
  std::vector<Bytes> copies(tensors.size());
  std::vector<ConstBuffer> buffers;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    auto [layout, values] = row_major(tensors[i], copies[i]);
    work_->layouts.push_back(std::move(layout));
    buffers.push_back(values);
  }
  std::vector<const ChunkMap::Group*> for_the_host;
  for (const ChunkMap::Group& group : work_->map.emplace(std::move(buffers)).groups()) {
    if (auto launch = enqueue_hashing(group, hooks)) {
      work_->launches.push_back(std::move(launch));
    } else {
      for_the_host.push_back(&group);
    }
  }
  Progress progress(hooks);
  progress.expect(work_->map->total_bytes());
  for (const ChunkMap::Group* group : for_the_host) {
    group->device.is_cpu() ? hash_on_host(group->chunks, threads, progress)
                           : hash_copies(*group, threads, hooks, progress);
  }
}

PendingDigests::PendingDigests(PendingDigests&&) noexcept = default;
PendingDigests& PendingDigests::operator=(PendingDigests&&) noexcept = default;
PendingDigests::~PendingDigests() = default;

std::vector<Address> PendingDigests::get() {
  for (const auto& launch : work_->launches) launch->collect_addresses();
  work_->launches.clear();
  std::vector<Address> digests;
  for (const Node& node : storage_nodes(work_->map->buffers(), work_->map->addresses()))
    digests.push_back(tensor_node({work_->layouts[digests.size()], node.address()}).address());
  return digests;
}

}  // namespace tensorcas
