#pragma once

// Decides whether the codec may run on a GPU, and with how much memory. The device must be current.

#include "store/device/cuda/stream_work.h"

namespace tensorcas {

/// The first call for each GPU and process tests the codec's kernels against the host's answers.
/// Throws NoScratchMemory if there is no room for that.
bool codec_works(Device device, Stream stream, const Hooks& hooks);

/// Scratch memory for as many chunks at a time as keep the GPU busy, if the budget and the
/// allocator allow, or else for one batch. It is no larger than `wanted`.
MutableByteSpan allocate_codec_scratch(StreamWork& work, std::uint64_t wanted,
                                       std::size_t batch_size, std::uint64_t device_budget);

}  // namespace tensorcas
