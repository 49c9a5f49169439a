#pragma once

// The way to and from a GPU on which the kernels cannot run: plain copies, a batch at a time,
// through Hooks::copy or else CUDA. It needs no memory on the GPU. Each copy runs on the calling
// thread, and is done when it returns.

#include "store/device/gpu.h"

namespace tensorcas {

/// Carries out one copy, which is a memcpy if its device is the host.
void copy_bytes(const DeviceCopy& copy, const Hooks& hooks);

/// Copies chunks of a group end to end into `memory`, and describes each in `staged`. Returns their
/// size. If the group is the host, any thread may call it.
std::size_t copy_chunks(const ChunkMap::Group& group, std::span<const ChunkMap::Chunk> chunks,
                        std::byte* memory, StagedChunk* staged, const Hooks& hooks);

/// Passes copies of all of a group's chunks to `consume`, at most `batch_size` bytes at a time.
void download_by_copying(const ChunkMap::Group& group, std::size_t batch_size, const Hooks& hooks,
                         const ConsumeChunks& consume);

/// The result of upload_to_gpu() or, where that has none, an upload that makes plain copies.
/// `hooks` must outlive it.
std::unique_ptr<GpuUpload> start_upload(Device device, Stream stream, std::size_t batch_size,
                                        const Hooks& hooks);

}  // namespace tensorcas
