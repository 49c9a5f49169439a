#pragma once

// Encoding on a GPU, so that only encoded bytes cross the bus. The build picks the implementation:
// cuda/ or no_cuda/.
//
// Each chunk becomes a delta from what an earlier save left on the GPU in its place, or else is
// encoded whole. Whether it is stored in that form is for the host to decide.

#include <string>

#include "store/codec/codec.h"
#include "store/device/staging.h"

namespace tensorcas {

struct GpuEncodeOptions {
  /// Returns a flag for each address, which is set if the host could not read that chunk when it
  /// comes to write this save.
  using FindMissing = std::function<std::vector<std::uint8_t>(std::span<const Address>)>;

  std::span<const StorageSource> sources{};  ///< Those of the group's map.
  std::size_t batch_size = 0;
  std::uint64_t device_budget = 0;  ///< As in StoreOptions.
  std::string store{};              ///< Its location. Each store has bases of its own.
  FindMissing find_missing{};       ///< Without it there are no deltas, and no bases are kept.
};

// Like their namesakes in GpuChunks, these bring the flagged chunks to the host, but encoded. They
// return false, before they have passed on any chunk, if the GPU cannot run the codec, if it has no
// room for that, or if the chunks are too small to gain from it.

bool download_encoded(const ChunkMap::Group& group, std::span<const std::uint8_t> flags,
                      const GpuEncodeOptions& options, const Hooks& hooks,
                      const ConsumeChunks& consume);
bool stage_encoded(const ChunkMap::Group& group, std::span<const std::uint8_t> flags,
                   const GpuEncodeOptions& options, const Hooks& hooks, StagingArea& area);

/// Makes the next save from this GPU do without the bases that earlier ones left there.
void forget_bases(Device device);

/// Says that the GPU has encoded a chunk wrongly. This process then no longer runs the codec there.
void distrust_codec(Device device);
bool is_codec_distrusted(Device device);

}  // namespace tensorcas
