#pragma once

// Private copies of chunks, on their way from the caller's memory to the encoder.

#include <cstring>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "store/async/budget.h"
#include "store/chunk_map.h"

namespace tensorcas {

/// A copy in host memory.
struct StagedChunk {
  const ChunkMap::Chunk* source = nullptr;
  ByteSpan bytes{};
  std::optional<Address> address{};  ///< The hash of this very copy, if it is known already.
};

/// Copies host chunks end to end into `memory`, and describes each in `staged`. Returns their size.
inline std::size_t copy_chunks(std::span<const ChunkMap::Chunk> chunks, std::byte* memory,
                               StagedChunk* staged) {
  std::size_t used = 0;
  for (const ChunkMap::Chunk& chunk : chunks) {
    std::memcpy(memory + used, chunk.bytes.data(), chunk.bytes.size());
    *staged++ = {&chunk, {memory + used, chunk.bytes.size()}};
    used += chunk.bytes.size();
  }
  return used;
}

using ConsumeChunks = std::function<void(std::span<const StagedChunk>)>;

/// Copies that outlive the call that made them. They may still be on a GPU, or in flight.
class StagedBatch {
 public:
  virtual ~StagedBatch() = default;
  /// Passes them to `consume`, in one or more parts. Called at most once, on any thread.
  virtual void drain(const ConsumeChunks& consume) = 0;
};

/// Where the copies of an asynchronous save go, and the budgets that they count against.
class StagingArea {
 public:
  virtual ~StagingArea() = default;

  /// These wait for room.
  virtual Lease reserve_host(std::uint64_t bytes) = 0;
  virtual Lease reserve_device(Device device, std::uint64_t bytes) = 0;
  /// Null unless `device_budget` has room now.
  virtual Lease try_reserve_device(Device device, std::uint64_t bytes) = 0;

  virtual void hand_over(std::unique_ptr<StagedBatch> batch) = 0;
};

}  // namespace tensorcas
