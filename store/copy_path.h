#pragma once

// The way to and from a GPU on which the kernels cannot run: plain copies, a batch at a time,
// through Hooks::copy or else CUDA. It needs no memory on the GPU. Each copy runs on the calling
// thread, and is done when it returns.

#include "store/gpu.h"

namespace tensorcas {

/// Copies chunks of a place end to end into `memory`, and describes each in `staged`. Returns their
/// size. If the place is the host, any thread may call it.
std::size_t copy_chunks(const ChunkMap::Place& place, std::span<const ChunkMap::Chunk> chunks,
                        std::byte* memory, StagedChunk* staged, const Hooks& hooks);

/// Passes copies of all of a place's chunks to `consume`, at most `batch_size` bytes at a time.
void download_by_copying(const ChunkMap::Place& place, std::size_t batch_size, const Hooks& hooks,
                         const ConsumeChunks& consume);

/// `hooks` must outlive the result.
std::unique_ptr<GpuUpload> upload_by_copying(Device device, Stream stream, std::size_t batch_size,
                                             const Hooks& hooks);

}  // namespace tensorcas
