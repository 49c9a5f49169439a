// The GPU half of a save: hash in place, then gather, rehash and download only what is new.

#include <algorithm>
#include <utility>

#include "kernels/cpu/blake3.h"
#include "store/cuda/batch.h"
#include "tensorcas/error.h"

namespace tensorcas {
namespace {

using kernels::Extent;
using kernels::Range;
using kernels::staged_size;
using Chunk = ChunkMap::Chunk;

class CudaChunks final : public GpuChunks, public std::enable_shared_from_this<CudaChunks> {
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
                const ConsumeChunks& consume) override {
    const OnDevice scope(queue_.device());
    const std::vector<Range> batches = select(flags, batch_size);
    prepare_staging(batches);
    const auto start = [&](std::size_t i, PinnedBatch& pinned) {
      gather_and_send(batches[i], pinned);
    };
    receive_all(batches, start, consume);
  }

  void stage(std::span<const std::uint8_t> flags, std::size_t batch_size,
             StagingArea& area) override {
    const OnDevice scope(queue_.device());
    std::unique_ptr<InFlight> in_flight;
    try {
      const std::vector<Range> batches = select(flags, batch_size);
      if (batches.empty()) return;
      const Device device = queue_.device();
      leases_.push_back(
          staying_on(device, [&] { return area.reserve_device(device, largest(batches)); }));
      prepare_staging(batches);  // First, since parking may take all the memory that there is.
      park(batches, area);
      for (const Range batch : std::span(batches).subspan(parked_.size())) {
        Lease lease = staying_on(
            device, [&] { return area.reserve_host(PinnedBatch::memory_size(batch_size)); });
        in_flight = std::make_unique<InFlight>(shared_from_this(), batch, std::move(lease));
        gather_and_send(batch, in_flight->pinned);
        area.hand_over(std::move(in_flight));
      }
      queue_.detach();
      if (!parked_.empty()) area.hand_over(std::make_unique<Parked>(shared_from_this()));
    } catch (...) {
      queue_.close();
      throw;
    }
  }

 private:
  /// A batch that the caller's stream is copying to the host. It does not touch the queue.
  struct InFlight final : StagedBatch {
    InFlight(std::shared_ptr<CudaChunks> from, Range range, Lease share)
        : owner(std::move(from)),
          batch(range),
          lease(std::move(share)),
          pinned(owner->queue_.device(), owner->batch_size_) {}

    void drain(const ConsumeChunks& consume) override {
      const OnDevice scope(owner->queue_.device());
      consume(owner->receive(batch, pinned));
    }

    std::shared_ptr<CudaChunks> owner;
    Range batch;
    Lease lease;
    PinnedBatch pinned;
  };

  /// All the batches that wait on the device.
  struct Parked final : StagedBatch {
    explicit Parked(std::shared_ptr<CudaChunks> from) : owner(std::move(from)) {}

    void drain(const ConsumeChunks& consume) override {
      const OnDevice scope(owner->queue_.device());
      const auto start = [&](std::size_t i, PinnedBatch& pinned) {
        owner->send(owner->parked_[i], owner->parked_at_[i], pinned);
      };
      owner->receive_all(owner->parked_, start, consume);
    }

    std::shared_ptr<CudaChunks> owner;
  };

  /// Compacts the list of flagged chunks, and cuts it into batches.
  std::vector<Range> select(std::span<const std::uint8_t> flags, std::size_t batch_size) {
    batch_size_ = batch_size;
    selected_.clear();
    for (std::size_t i = 0; i < chunks_.size(); ++i) {
      if (flags[i] != 0) selected_.push_back(&chunks_[i]);
    }
    if (selected_.empty()) return {};
    flags_.assign(flags.begin(), flags.end());
    auto* device_flags = queue_.allocate<std::uint8_t>(flags_.size());
    device_selected_ = queue_.allocate<Extent>(selected_.size());
    device_offsets_ = queue_.allocate<std::uint64_t>(selected_.size());
    device_staged_ = queue_.allocate<Extent>(selected_.size());
    queue_.to_device(device_flags, flags_.data(), flags_.size());
    kernels::select_chunks(device_chunks_, device_flags, chunks_.size(), selected_.size(),
                           device_selected_, device_offsets_, queue_.scratch(), queue_.stream());
    return runs_of(selected_.size(), batch_size, kMaxBatchItems,
                   [&](std::size_t i) { return selected_[i]->bytes.size(); });
  }

  std::size_t staged_bytes(Range batch) const {
    std::size_t bytes = 0;
    for (const Chunk* chunk : slice(std::span(selected_), batch)) {
      bytes += staged_size(chunk->bytes.size());
    }
    return bytes;
  }

  std::size_t largest(std::span<const Range> batches) const {
    std::size_t bytes = 0;
    for (const Range batch : batches) bytes = std::max(bytes, staged_bytes(batch));
    return bytes;
  }

  /// One device buffer serves every batch, because the stream orders its uses.
  void prepare_staging(std::span<const Range> batches) {
    if (largest(batches) <= staging_size_) return;
    staging_size_ = largest(batches);
    staging_ = queue_.allocate<std::byte>(staging_size_);
  }

  /// Gathers as many of the first batches as fit into device memory, several with each launch.
  void park(std::span<const Range> batches, StagingArea& area) {
    constexpr std::size_t kMostInALaunch = 16;
    for (std::size_t count = kMostInALaunch; count > 0 && !batches.empty();) {
      const auto group = batches.first(std::min(count, batches.size()));
      const Range all{group.front().begin, group.back().end};
      Lease lease = area.try_reserve_device(queue_.device(), staged_bytes(all));
      if (!lease) {
        count = group.size() / 2;
        continue;
      }
      auto* memory = static_cast<std::byte*>(queue_.try_allocate(staged_bytes(all)));
      if (memory == nullptr) return;
      leases_.push_back(std::move(lease));
      gather(all, memory);
      for (const Range batch : group) {
        parked_.push_back(batch);
        parked_at_.push_back(std::exchange(memory, memory + staged_bytes(batch)));
      }
      batches = batches.subspan(group.size());
    }
  }

  void gather(Range range, std::byte* memory) {
    kernels::gather(device_selected_ + range.begin, device_offsets_ + range.begin,
                    range.end - range.begin, memory, device_staged_ + range.begin, queue_.stream());
  }

  /// Hashes a gathered batch, and copies it and its hashes to the host.
  void send(Range batch, const std::byte* memory, PinnedBatch& pinned) {
    const std::size_t count = batch.end - batch.begin;
    kernels::hash_chunks(device_staged_ + batch.begin, count, device_addresses_, queue_.stream());
    queue_.to_host(pinned.table<Address>(), device_addresses_, count);
    queue_.to_host(pinned.data(), memory, staged_bytes(batch));
    pinned.copied().record(queue_.stream());
  }

  void gather_and_send(Range batch, PinnedBatch& pinned) {
    gather(batch, staging_);
    send(batch, staging_, pinned);
  }

  /// Consumes each batch while the next is on its way.
  template <class Start>
  void receive_all(std::span<const Range> batches, const Start& start,
                   const ConsumeChunks& consume) {
    while (pinned_.size() < std::min<std::size_t>(batches.size(), 2)) {
      pinned_.emplace_back(queue_.device(), batch_size_);
    }
    for (std::size_t i = 0; i <= batches.size(); ++i) {
      if (i < batches.size()) start(i, pinned_[i % 2]);
      if (i == 0) continue;
      staying_on(queue_.device(), [&] { consume(receive(batches[i - 1], pinned_[(i - 1) % 2])); });
    }
  }

  std::vector<StagedChunk> receive(Range batch, PinnedBatch& pinned) const {
    pinned.copied().wait();
    std::vector<StagedChunk> staged;
    const std::byte* data = pinned.data();
    for (const Chunk* chunk : slice(std::span(selected_), batch)) {
      staged.push_back(
          {chunk, {data, chunk->bytes.size()}, pinned.table<Address>()[staged.size()]});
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
  std::size_t batch_size_ = 0;
  std::vector<Range> parked_;
  std::vector<const std::byte*> parked_at_;
  std::vector<Lease> leases_;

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

std::shared_ptr<GpuChunks> hash_on_gpu(const ChunkMap::Place& place, const Hooks& hooks) {
  return std::make_shared<CudaChunks>(place, hooks);
}

}  // namespace tensorcas
