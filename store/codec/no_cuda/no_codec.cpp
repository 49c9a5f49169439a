// store/codec/gpu_encoder.h and gpu_decoder.h for a build without CUDA, in which the host does all.

#include "store/codec/gpu_decoder.h"
#include "store/codec/gpu_encoder.h"

namespace tensorcas {

bool download_encoded(const ChunkMap::Group& /*group*/, std::span<const std::uint8_t> /*flags*/,
                      const GpuEncodeOptions& /*options*/, const Hooks& /*hooks*/,
                      const ConsumeChunks& /*consume*/) {
  return false;
}

bool stage_encoded(const ChunkMap::Group& /*group*/, std::span<const std::uint8_t> /*flags*/,
                   const GpuEncodeOptions& /*options*/, const Hooks& /*hooks*/,
                   StagingArea& /*area*/) {
  return false;
}

void forget_bases(Device /*device*/) {}

void distrust_codec(Device /*device*/) {}

bool is_codec_distrusted(Device /*device*/) { return false; }

std::vector<std::uint8_t> decode_on_gpu(Device /*device*/, Stream /*stream*/,
                                        std::span<const GpuDecodeJob> jobs,
                                        const GpuDecodeOptions& /*options*/, const Hooks& /*hooks*/,
                                        const FillLayers& /*fill*/) {
  return std::vector<std::uint8_t>(jobs.size());
}

}  // namespace tensorcas
