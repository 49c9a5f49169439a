#pragma once

// A Parcel is a batch of encoded chunks on its way from a GPU to the host, where they lie end to
// end in pinned memory.

#include <set>

#include "store/codec/codec.h"
#include "store/device/cuda/pinned.h"

namespace tensorcas {

class Parcel final : public StagedBatch {
 public:
  struct Item {
    const ChunkMap::Chunk* chunk;
    Address address;
    GpuEncoding encoding;
    std::uint32_t size;  ///< Of the encoded bytes.
  };

  /// With a slab, its bytes are parked there until the side stream sends them.
  Parcel(Device device, std::size_t batch_size, std::byte* slab)
      : device_(device), batch_size_(batch_size), slab_(slab) {}

  std::byte* slab() const { return slab_; }
  /// With padding.
  std::size_t bytes() const { return bytes_; }
  bool has_room_for(const Item& item) const {
    return items_.size() < kMaxBatchItems && bytes_ + item.size <= batch_size_;
  }

  /// The first item of each codec and layout becomes a sample, and one in 128 of the others.
  void add(Item item, Elements elements) {
    item.encoding.is_sample =
        kinds_.emplace(item.encoding.codec, elements.width, elements.kind).second ||
        item.address.first_word() % 128 == 0;
    items_.push_back(item);
    bytes_ += kernels::staged_size(item.size);
  }

  /// Gives it pinned memory, whose event keeps `owner` alive until the copies are done.
  void pin(std::shared_ptr<void> owner, Lease lease) {
    owner_ = std::move(owner);
    lease_ = std::move(lease);
    pinned_.emplace(device_, batch_size_);
  }

  /// Enqueues the copy of the bytes that have been added since the last, which begin at `from`.
  void send(const std::byte* from, StreamWork& work) {
    work.to_host(pinned_->data() + sent_, from, unsent());
    pinned_->copied().record(work.stream());
    sent_ = bytes_;
  }
  std::size_t unsent() const { return bytes_ - sent_; }

  void drain(const ConsumeChunks& consume) override {
    staying_on(device_, [&] { pinned_->copied().wait(); });
    std::vector<StagedChunk> staged;
    const std::byte* data = pinned_->data();
    for (const Item& item : items_) {
      staged.push_back({item.chunk, {data, item.size}, item.address, &item.encoding});
      data += kernels::staged_size(item.size);
    }
    consume(staged);
  }

 private:
  Device device_;
  std::size_t batch_size_;
  std::byte* slab_;
  std::vector<Item> items_;
  std::set<std::tuple<Codec, std::uint8_t, Elements::Kind>> kinds_;
  std::size_t bytes_ = 0;
  std::size_t sent_ = 0;
  std::shared_ptr<void> owner_;
  Lease lease_;
  std::optional<PinnedBatch> pinned_;
};

}  // namespace tensorcas
