#include "tensorcas/hash.h"

#include "kernels/cpu/blake3.h"
#include "store/device/copy_path.h"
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
  const Layout& layout = tensor.layout;
  check_buffer(tensor.storage.data, tensor.storage.size);
  check_bounds({}, layout, tensor.storage.size);
  const Layout canonical = Layout::contiguous(layout.dtype, layout.shape);

  ConstBuffer values = tensor.storage;
  values.size = canonical.extent();
  Bytes copy;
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
  return tensor_node({canonical, hash_storages({&values, 1}, threads, hooks).front()}).address();
}

}  // namespace tensorcas
