// The GPU half of a save: hash in place, then gather, rehash and download only what is new.

#include <algorithm>

#include "kernels/cpu/blake3.h"
#include "store/cuda/batch.h"
#include "tensorcas/error.h"

namespace tensorcas {
namespace {

using kernels::Extent;
using kernels::Range;
using kernels::staged_size;
using Chunk = ChunkMap::Chunk;

class CudaChunks final : public GpuChunks {
 public:
  CudaChunks(const ChunkMap::Place& place, const Hooks& hooks)
      : chunks_(place.chunks), queue_(place.device, place.stream, hooks) {
    const OnDevice scope(queue_.device());
    for (const ConstBuffer& buffer : place.buffers) {
      buffers_.push_back({static_cast<const std::byte*>(buffer.data), buffer.size});
    }
    auto* buffers = queue_.allocate<Extent>(buffers_.size());
    device_chunks_ = queue_.allocate<Extent>(chunks_.size());
    device_addresses_ = queue_.allocate<Address>(chunks_.size());
    queue_.to_device(buffers, buffers_.data(), buffers_.size());
    kernels::split_into_chunks(buffers, buffers_.size(), chunks_.size(), device_chunks_,
                               queue_.scratch(), queue_.stream());
    kernels::hash_chunks(device_chunks_, chunks_.size(), device_addresses_, queue_.stream());
  }

  void collect_addresses() override {
    const OnDevice scope(queue_.device());
    addresses_.resize(chunks_.size());
    queue_.to_host(addresses_.data(), device_addresses_, addresses_.size());
    queue_.wait();
    for (std::size_t i = 0; i < chunks_.size(); ++i) *chunks_[i].address = addresses_[i];
  }

  void download(std::span<const std::uint8_t> flags, std::size_t batch_size,
                const std::function<void(std::span<const StagedChunk>)>& consume) override {
    const OnDevice scope(queue_.device());
    select(flags);
    if (selected_.empty()) return;
    const auto batches = runs_of(selected_.size(), batch_size, kMaxBatchItems,
                                 [&](std::size_t i) { return selected_[i]->bytes.size(); });
    prepare_staging(batches, batch_size);

    enqueue(batches[0], pinned_[0]);
    for (std::size_t i = 0; i < batches.size(); ++i) {
      if (i + 1 < batches.size()) enqueue(batches[i + 1], pinned_[(i + 1) % 2]);
      consume(receive(batches[i], pinned_[i % 2]));
    }
  }

 private:
  void select(std::span<const std::uint8_t> flags) {
    selected_.clear();
    for (std::size_t i = 0; i < chunks_.size(); ++i) {
      if (flags[i] != 0) selected_.push_back(&chunks_[i]);
    }
    if (selected_.empty()) return;
    flags_.assign(flags.begin(), flags.end());
    auto* device_flags = queue_.allocate<std::uint8_t>(flags_.size());
    device_selected_ = queue_.allocate<Extent>(selected_.size());
    device_offsets_ = queue_.allocate<std::uint64_t>(selected_.size());
    queue_.to_device(device_flags, flags_.data(), flags_.size());
    kernels::select_chunks(device_chunks_, device_flags, chunks_.size(), selected_.size(),
                           device_selected_, device_offsets_, queue_.scratch(), queue_.stream());
  }

  std::size_t staged_bytes(Range batch) const {
    std::size_t bytes = 0;
    for (const Chunk* chunk : slice(std::span(selected_), batch)) {
      bytes += staged_size(chunk->bytes.size());
    }
    return bytes;
  }

  /// One device buffer serves every batch, because the stream orders its uses.
  void prepare_staging(std::span<const Range> batches, std::size_t batch_size) {
    std::size_t largest = 0;
    for (const Range batch : batches) largest = std::max(largest, staged_bytes(batch));
    if (largest > staging_size_) {
      staging_ = queue_.allocate<std::byte>(largest);
      staging_size_ = largest;
      // The padding between chunks is downloaded with them, so it should not be undefined.
      kernels::check(cudaMemsetAsync(staging_, 0, largest, queue_.stream()), "clearing memory");
    }
    device_staged_ = queue_.allocate<Extent>(std::min(selected_.size(), kMaxBatchItems));
    pinned_.clear();
    while (pinned_.size() < std::min<std::size_t>(batches.size(), 2)) {
      pinned_.emplace_back(queue_.device(), batch_size);
    }
  }

  void enqueue(Range batch, PinnedBatch& pinned) {
    const std::size_t count = batch.end - batch.begin;
    kernels::gather(device_selected_ + batch.begin, device_offsets_ + batch.begin, count, staging_,
                    device_staged_, queue_.stream());
    kernels::hash_chunks(device_staged_, count, device_addresses_, queue_.stream());
    queue_.to_host(pinned.table<Address>(), device_addresses_, count);
    queue_.to_host(pinned.data(), staging_, staged_bytes(batch));
    pinned.copied().record(queue_.stream());
  }

  std::vector<StagedChunk> receive(Range batch, PinnedBatch& pinned) const {
    pinned.copied().wait();
    std::vector<StagedChunk> staged;
    const std::byte* data = pinned.data();
    for (const Chunk* chunk : slice(std::span(selected_), batch)) {
      staged.push_back(
          {chunk, pinned.table<Address>()[staged.size()], {data, chunk->bytes.size()}});
      data += staged_size(chunk->bytes.size());
    }
    // A GPU that hashes wrongly would poison the store, and one chunk in a batch is cheap to check.
    if (kernels::blake3(staged.back().bytes) != staged.back().address) {
      throw DeviceError(queue_.device().str() +
                        " computed a wrong hash, so nothing was saved; save CPU copies of the "
                        "tensors, and run tools/gpu-check on this GPU");
    }
    return staged;
  }

  std::span<const Chunk> chunks_;
  std::vector<const Chunk*> selected_;

  Extent* device_chunks_ = nullptr;
  Address* device_addresses_ = nullptr;
  Extent* device_selected_ = nullptr;
  std::uint64_t* device_offsets_ = nullptr;
  Extent* device_staged_ = nullptr;
  std::byte* staging_ = nullptr;
  std::size_t staging_size_ = 0;

  // Host memory that enqueued copies touch.
  std::vector<Extent> buffers_;
  std::vector<Address> addresses_;
  std::vector<std::uint8_t> flags_;
  std::vector<PinnedBatch> pinned_;
  Queue queue_;
};

}  // namespace

std::unique_ptr<GpuChunks> hash_on_gpu(const ChunkMap::Place& place, const Hooks& hooks) {
  return std::make_unique<CudaChunks>(place, hooks);
}

}  // namespace tensorcas
