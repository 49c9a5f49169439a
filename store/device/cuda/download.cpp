// The GPU half of a save: hash in place, then gather, rehash and download only what is new.

#include <algorithm>
#include <optional>
#include <utility>

#include "kernels/cpu/blake3.h"
#include "store/device/cuda/pinned.h"
#include "store/device/cuda/probe.h"
#include "store/device/cuda/side_stream.h"

namespace tensorcas {
namespace {

using kernels::Extent;
using kernels::staged_size;
using Chunk = ChunkMap::Chunk;

/// Chunks that cross the bus together.
struct Batch {
  std::vector<const Chunk*> chunks{};
  std::size_t bytes = 0;  ///< With padding.
};

std::vector<Batch> flagged_batches(std::span<const Chunk> chunks,
                                   std::span<const std::uint8_t> flags, std::size_t batch_size) {
  std::vector<const Chunk*> flagged;
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    if (flags[i] != 0) flagged.push_back(&chunks[i]);
  }
  std::vector<Batch> batches;
  for (const IndexRange run : batches_of(flagged.size(), batch_size, kMaxBatchItems,
                                         [&](std::size_t i) { return flagged[i]->bytes.size(); })) {
    Batch& batch = batches.emplace_back();
    for (const Chunk* chunk : slice(std::span(flagged), run)) {
      batch.chunks.push_back(chunk);
      batch.bytes += staged_size(chunk->bytes.size());
    }
  }
  return batches;
}

std::size_t largest(std::span<const Batch> batches) {
  return std::ranges::max_element(batches, {}, &Batch::bytes)->bytes;
}

/// Waits for a batch that an Outbox has sent.
std::vector<StagedChunk> receive(Device device, const Batch& batch, PinnedBatch& pinned) {
  pinned.copied().wait();
  std::vector<StagedChunk> staged;
  const std::byte* data = pinned.data();
  for (const Chunk* chunk : batch.chunks) {
    staged.push_back({chunk, {data, chunk->bytes.size()}, pinned.table<Address>()[staged.size()]});
    data += staged_size(chunk->bytes.size());
  }
  // A GPU that hashes wrongly would poison the store, and one chunk in a batch is cheap to check.
  if (kernels::blake3(staged.back().bytes) != staged.back().address) {
    throw DeviceError(device.str() +
                      " computed a wrong hash, so nothing was saved; save CPU copies of the "
                      "tensors, and test this GPU with 'tensorcas doctor'");
  }
  return staged;
}

/// Batches that have a place in device memory. Each is gathered there, and then hashed and sent.
class Outbox {
 public:
  /// Batch i goes to places[i]. The work sends them, and owns the tables about them.
  Outbox(StreamWork& work, std::span<const Batch> batches, std::span<std::byte* const> places)
      : work_(work), batches_(batches) {
    for (std::size_t i = 0; i < batches.size(); ++i) {
      std::byte* next = places[i];
      for (const Chunk* chunk : batches[i].chunks) {
        const auto size = static_cast<std::uint32_t>(chunk->bytes.size());
        const auto padding = static_cast<std::uint32_t>(staged_size(size) - size);
        // The padding crosses the bus too, and should not be whatever the memory held before.
        pieces_.push_back({next, chunk->bytes.data(), size, padding});
        copies_.push_back({next, size});
        next += staged_size(size);
      }
      first_chunks_.push_back(pieces_.size());
    }
    device_pieces_ = work.allocate<kernels::Piece>(pieces_.size());
    device_copies_ = work.allocate<Extent>(copies_.size());
    device_addresses_ = work.allocate<Address>(std::min(copies_.size(), kMaxBatchItems));
  }

  /// Comes before the rest. This must then outlive the work's work.
  void upload_tables() {
    work_.to_device(device_pieces_, pieces_.data(), pieces_.size());
    work_.to_device(device_copies_, copies_.data(), copies_.size());
  }

  std::span<const Batch> batches() const { return batches_; }

  void gather(IndexRange batches, const StreamWork& on) const {
    const std::size_t first = first_chunks_[batches.begin];
    kernels::copy_pieces(device_pieces_ + first, first_chunks_[batches.end] - first, on.stream());
  }

  void send(std::size_t batch, PinnedBatch& pinned) const {
    const std::size_t first = first_chunks_[batch];
    const std::size_t count = batches_[batch].chunks.size();
    kernels::hash_chunks(device_copies_ + first, count, device_addresses_, work_.stream());
    work_.to_host(pinned.table<Address>(), device_addresses_, count);
    work_.to_host(pinned.data(), copies_[first].data, batches_[batch].bytes);
    pinned.copied().record(work_.stream());
  }

 private:
  StreamWork& work_;
  std::span<const Batch> batches_;
  std::vector<std::size_t> first_chunks_{0};
  std::vector<kernels::Piece> pieces_;
  std::vector<Extent> copies_;
  kernels::Piece* device_pieces_ = nullptr;
  Extent* device_copies_ = nullptr;
  Address* device_addresses_ = nullptr;
};

class CudaChunks final : public GpuChunks, public std::enable_shared_from_this<CudaChunks> {
 public:
  CudaChunks(const ChunkMap::Group& group, const Hooks& hooks)
      : device_(group.device), chunks_(group.chunks), work_(device_, group.stream, hooks) {
    const OnDevice scope(device_);
    extents_.reserve(chunks_.size());
    for (const Chunk& chunk : chunks_) extents_.push_back({chunk.bytes.data(), chunk.bytes.size()});
    device_addresses_ = work_.allocate<Address>(chunks_.size());
    kernels::hash_chunks(work_.upload(extents_), chunks_.size(), device_addresses_, work_.stream());
  }

  void collect_addresses() override {
    const OnDevice scope(device_);
    addresses_.resize(chunks_.size());
    work_.to_host(addresses_.data(), device_addresses_, addresses_.size());
    work_.wait();
    for (std::size_t i = 0; i < chunks_.size(); ++i) *chunks_[i].address = addresses_[i];
  }

  void download(std::span<const std::uint8_t> flags, std::size_t batch_size,
                const ConsumeChunks& consume) override {
    const OnDevice scope(device_);
    batches_ = flagged_batches(chunks_, flags, batch_size);
    if (batches_.empty()) return;
    prepare_direct(batches_, work_.allocate<std::byte>(largest(batches_)));
    const std::size_t buffers = std::min<std::size_t>(batches_.size(), 2);
    if (pinned_.empty()) PinnedBatch::prepare(buffers, batch_size);
    while (pinned_.size() < buffers) pinned_.emplace_back(device_, batch_size);

    for (std::size_t i = 0; i <= batches_.size(); ++i) {
      if (i < batches_.size()) gather_and_send(i, pinned_[i % 2]);
      if (i == 0) continue;
      staying_on(device_,
                 [&] { consume(receive(device_, batches_[i - 1], pinned_[(i - 1) % 2])); });
    }
  }

  void stage(std::span<const std::uint8_t> flags, std::size_t batch_size,
             StagingArea& area) override {
    const OnDevice scope(device_);
    batches_ = flagged_batches(chunks_, flags, batch_size);
    if (batches_.empty()) return void(work_.leave());
    std::unique_ptr<InFlight> in_flight;  // After a failure it must outlive the work that fills it.
    const auto send_all = [&](const Outbox& outbox, const auto& send) {
      for (std::size_t i = 0; i < outbox.batches().size(); ++i) {
        Lease lease = staying_on(
            device_, [&] { return area.reserve_host(PinnedBatch::memory_size(batch_size)); });
        in_flight = std::make_unique<InFlight>(shared_from_this(), outbox.batches()[i], batch_size,
                                               std::move(lease));
        send(i, in_flight->pinned);
        area.hand_over(std::move(in_flight));
      }
    };
    try {
      leases_.push_back(
          staying_on(device_, [&] { return area.reserve_device(device_, largest(batches_)); }));
      // This comes first, since parking may take all the memory that there is.
      auto* staging = work_.allocate<std::byte>(largest(batches_));
      const auto unparked = std::span(batches_).subspan(park(area));
      if (!unparked.empty()) prepare_direct(unparked, staging);
      if (parked_) {
        work_.follow(*side_);  // The last save may still be sending from the same memory.
        parked_->gather({0, parked_->batches().size()}, work_);
      }
      const std::size_t room = area.host_room() / PinnedBatch::memory_size(batch_size);
      PinnedBatch::prepare(std::min(batches_.size(), room), batch_size);

      // The caller's stream has the bus first, because training waits for it.
      if (direct_) {
        send_all(*direct_, [&](std::size_t i, PinnedBatch& pinned) { gather_and_send(i, pinned); });
      }
      if (parked_) {
        side_->follow(work_);
        send_all(*parked_, [&](std::size_t i, PinnedBatch& pinned) { parked_->send(i, pinned); });
      }
    } catch (...) {
      work_.close();
      if (side_) side_->close();
      throw;
    }
    // Every copy is enqueued, so the allocator can have its memory back. If training needs that
    // before the copies are done, the allocator waits for them instead of running out.
    if (side_ && !parked_) side_->close();
    const bool side_is_free = !side_ || side_->leave();
    if (work_.leave() && side_is_free) leases_.clear();
  }

 private:
  /// A batch that a stream is copying to the host. Its event is what keeps the owner's memory alive
  /// for long enough.
  struct InFlight final : StagedBatch {
    InFlight(std::shared_ptr<CudaChunks> from, const Batch& chunks, std::size_t batch_size,
             Lease share)
        : owner(std::move(from)),
          batch(chunks),
          lease(std::move(share)),
          pinned(owner->device_, batch_size) {}

    void drain(const ConsumeChunks& consume) override {
      consume(staying_on(owner->device_, [&] { return receive(owner->device_, batch, pinned); }));
    }

    std::shared_ptr<CudaChunks> owner;
    const Batch& batch;
    Lease lease;
    PinnedBatch pinned;
  };

  /// One device buffer serves every batch, because the stream orders its uses.
  void prepare_direct(std::span<const Batch> batches, std::byte* staging) {
    direct_.emplace(work_, batches, std::vector(batches.size(), staging));
    direct_->upload_tables();
  }

  void gather_and_send(std::size_t batch, PinnedBatch& pinned) {
    direct_->gather({batch, batch + 1}, work_);
    direct_->send(batch, pinned);
  }

  /// Finds device memory for as many of the first batches as it can, and returns their number. The
  /// side stream will send those.
  std::size_t park(StagingArea& area) {
    constexpr std::size_t kMostInAnAllocation = 16;
    std::vector<std::byte*> places;
    std::optional<SideRoom> room;
    for (std::size_t count = kMostInAnAllocation; count > 0 && places.size() < batches_.size();) {
      const auto some = std::span(batches_).subspan(
          places.size(), std::min(count, batches_.size() - places.size()));
      std::size_t bytes = 0;
      for (const Batch& batch : some) bytes += batch.bytes;
      Lease lease = area.try_reserve_device(device_, bytes);
      if (lease && !room) room.emplace(device_, work_.hooks().allocate != nullptr);
      if (!lease || !room->take(bytes)) {
        count = some.size() / 2;
        continue;
      }
      try {
        if (!side_) side_.emplace(device_, side_stream(device_), work_.hooks());
        auto* memory = side_->allocate<std::byte>(bytes);
        for (const Batch& batch : some)
          places.push_back(std::exchange(memory, memory + batch.bytes));
      } catch (const NoScratchMemory&) {
        break;  // An allocator may empty its cache before it gives up, so once is enough.
      }
      leases_.push_back(std::move(lease));
    }
    if (places.empty()) return 0;
    try {
      parked_.emplace(*side_, std::span(batches_).first(places.size()), places);
    } catch (const NoScratchMemory&) {
      side_->close();
      return 0;
    }
    parked_->upload_tables();
    return places.size();
  }

  Device device_;
  std::span<const Chunk> chunks_;
  std::vector<Batch> batches_;
  std::vector<Lease> leases_;
  Address* device_addresses_ = nullptr;

  // Host memory that enqueued copies touch.
  std::vector<Extent> extents_;
  std::vector<Address> addresses_;
  std::optional<Outbox> direct_;
  std::optional<Outbox> parked_;
  std::vector<PinnedBatch> pinned_;

  std::optional<StreamWork> side_;
  StreamWork work_;
};

}  // namespace

std::shared_ptr<GpuChunks> hash_on_gpu(const ChunkMap::Group& group, const Hooks& hooks) {
  return if_kernels_work(group.device, group.stream, hooks,
                         [&] { return std::make_shared<CudaChunks>(group, hooks); });
}

}  // namespace tensorcas
