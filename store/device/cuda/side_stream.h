#pragma once

// The library's own stream on each GPU, which copies parked batches to the host while training goes
// on. It lasts as long as the process. A caching allocator keeps blocks apart by stream, so each
// save finds those of the one before, and takes none of training's.

#include "tensorcas/buffer.h"

namespace tensorcas {

/// The device must be current, here and below. Throws NoScratchMemory if it is full.
Stream side_stream(Device device);

/// How much one save may allocate for the side stream. It leaves a sixteenth of the GPU free for
/// libraries such as NCCL, which cannot make an allocator give up what it has cached.
class SideRoom {
 public:
  /// If the allocator caches, what earlier saves took from it counts as free. With `takes_half`, it
  /// also leaves as much free as it takes.
  SideRoom(Device device, bool allocator_caches, bool takes_half = false);
  /// Counts the bytes, if there is room for them. The caller then allocates them.
  bool take(std::uint64_t bytes);
  /// Whether the allocator may hold more for the side stream than has been taken.
  bool may_be_cached() const { return taken_ < cached_; }

 private:
  void measure();

  Device device_;
  bool takes_half_;
  std::uint64_t cached_;
  std::uint64_t taken_ = 0;
  std::size_t total_ = 0;
  std::size_t free_ = 0;  ///< At the least.
  bool counted_on_cache_ = false;
};

}  // namespace tensorcas
