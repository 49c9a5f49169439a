#pragma once

// Page-locked host memory, which a GPU can copy to and from while the host goes on. It comes from a
// pool that lasts as long as the process: pinning is slow, and unpinning waits for every stream.

#include "store/device/cuda/stream_work.h"
#include "store/device/gpu.h"

namespace tensorcas {

/// At least so many bytes, for a table. A device must be current.
std::shared_ptr<std::byte> pinned_table(std::size_t bytes);

/// Pinned memory for one batch on its way to or from a GPU: its bytes, and a table about them.
/// A device must be current when one is made.
class PinnedBatch {
 public:
  /// Room for `batch_size` bytes in pieces that are each padded to the staging alignment.
  static std::size_t capacity(std::size_t batch_size) {
    return batch_size + kMaxBatchItems * kernels::kStagingAlignment;
  }

  static std::size_t memory_size(std::size_t batch_size) {
    return kTableSize + capacity(batch_size);
  }

  /// Makes sure that the pool has memory for so many, and pins what it lacks in few calls.
  static void prepare(std::size_t count, std::size_t batch_size);

  PinnedBatch(Device device, std::size_t batch_size);

  template <class Row>
  Row* table() const {
    static_assert(kMaxBatchItems * sizeof(Row) <= kTableSize);
    return reinterpret_cast<Row*>(memory_.get());
  }
  std::byte* data() const { return memory_.get() + kTableSize; }

  /// Recorded after the last copy that touches this memory.
  Event& copied() { return copied_; }

 private:
  static constexpr std::size_t kTableSize = kMaxBatchItems * sizeof(Address);

  std::shared_ptr<std::byte> memory_;
  Event copied_;
};

}  // namespace tensorcas
