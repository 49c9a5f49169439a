#pragma once

#include "store/cuda/runtime.h"
#include "store/gpu.h"

namespace tensorcas {

/// Pinned memory for one batch on its way to or from a GPU: its bytes, and a table about them.
class PinnedBatch {
 public:
  /// Room for `batch_size` bytes in pieces that are each padded to the staging alignment.
  static std::size_t capacity(std::size_t batch_size) {
    return batch_size + kMaxBatchItems * kernels::kStagingAlignment;
  }

  static std::size_t memory_size(std::size_t batch_size) {
    return kTableSize + capacity(batch_size);
  }

  PinnedBatch(Device device, std::size_t batch_size)
      : memory_(acquire_pinned(memory_size(batch_size))), copied_(device) {}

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
