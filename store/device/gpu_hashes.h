#pragma once

// This hashes chunks on a GPU while the host goes on, for callers that want no bytes but the
// addresses. The build picks the implementation, as it does for gpu.h.

#include <memory>

#include "store/device/chunk_map.h"

namespace tensorcas {

/// One launch. Any thread may use it, and its destructor waits for the launch.
class GpuHashes {
 public:
  virtual ~GpuHashes() = default;

  /// Waits for the launch, and for no later work on its stream. Fills in each chunk's address.
  virtual void collect_addresses() = 0;
};

/// This is the last use of the caller's stream and hooks, but the group must outlive the result.
/// Null for the host, and for a GPU that cannot run the kernels.
std::unique_ptr<GpuHashes> enqueue_hashing(const ChunkMap::Group& group, const Hooks& hooks);

}  // namespace tensorcas
