#pragma once

// Private copies of chunks, on their way from the caller's memory to the encoder.

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "store/device/budget.h"
#include "store/device/chunk_map.h"

namespace tensorcas {

enum class Codec : std::uint8_t;

/// What a GPU has made of a chunk.
struct GpuEncoding {
  Codec codec;
  std::uint64_t checksum;
  std::optional<Address> base;  ///< If it is a delta.
  /// It is whole although it resembles its parent, and the GPU's next deltas will rest on it.
  bool starts_run;
  bool is_sample;  ///< The host must decode this one, and hash it again.
};

/// A copy in host memory.
struct StagedChunk {
  const ChunkMap::Chunk* source = nullptr;
  ByteSpan bytes{};
  std::optional<Address> address{};       ///< The hash of this very copy, if it is known already.
  const GpuEncoding* encoding = nullptr;  ///< If `bytes` are encoded. The address is known then.
};

using ConsumeChunks = std::function<void(std::span<const StagedChunk>)>;

/// Copies that outlive the call that made them. They may still be on their way from a GPU.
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
  /// What reserve_host() could grant without waiting.
  virtual std::uint64_t host_room() = 0;
  /// Null unless `device_budget` has room now.
  virtual Lease try_reserve_device(Device device, std::uint64_t bytes) = 0;

  virtual void hand_over(std::unique_ptr<StagedBatch> batch) = 0;
};

}  // namespace tensorcas
