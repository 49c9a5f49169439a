#pragma once

// Decoding on a GPU, so that only stored bytes cross the bus. The build picks the implementation:
// cuda/ or no_cuda/.
//
// A chunk is decoded in scratch memory, and goes to its destinations only once its checksum has
// held. So a destination gets the right bytes, or stays as it was.

#include <functional>
#include <vector>

#include "store/codec/codec.h"
#include "support/parallel.h"

namespace tensorcas {

struct GpuDecodeJob {
  /// One stored copy.
  struct Layer {
    Codec codec;
    std::uint32_t stored_size;
  };
  /// The bytes of the chunk from `skip` on, and where on the GPU they go.
  struct Destination {
    std::uint32_t skip;
    MutableByteSpan bytes;
  };

  Address address{};
  std::uint32_t size = 0;
  std::uint64_t checksum = 0;  ///< Of the last layer.
  /// Each is a delta from the one before it. The first is whole, or else a delta from `base`.
  std::vector<Layer> layers{};
  /// `size` bytes on the GPU, at any alignment. It may be one of the job's own destinations.
  const std::byte* base = nullptr;
  /// Without any, the chunk is only checked.
  std::vector<Destination> destinations{};
};

/// Whether the kernels know this codec. Planes may still turn out to hold zstd.
constexpr bool decodes_on_gpus(Codec codec) {
  return codec == Codec::kRaw || codec == Codec::kPlanes || codec == Codec::kChanges;
}

struct GpuDecodeOptions {
  std::size_t batch_size = 0;
  std::uint64_t device_budget = 0;  ///< As in StoreOptions.
};

/// Writes the stored bytes of some jobs to host memory. `rooms` has one place for each of their
/// layers, job after job. If it cannot read one, it may leave that place as it is.
using FillLayers = std::function<void(IndexRange jobs, std::span<std::byte* const> rooms)>;

/// Returns a flag for each job, which is set if its checksum held and its destinations have their
/// bytes. The others are left to the host: all of them, if the GPU cannot run the codec or is full.
/// It waits for the stream.
std::vector<std::uint8_t> decode_on_gpu(Device device, Stream stream,
                                        std::span<const GpuDecodeJob> jobs,
                                        const GpuDecodeOptions& options, const Hooks& hooks,
                                        const FillLayers& fill);

}  // namespace tensorcas
