#pragma once

// Orders the core's work with PyTorch's on a GPU, and lends it PyTorch's allocator and copies.

#include <span>

#include "tensorcas/torch.h"

namespace tensorcas::libtorch {

/// The core's name for a device whose memory has addresses.
Device device_of(c10::Device device);

/// Fills in `allocate` and `copy`, unless the caller did.
Hooks with_torch_hooks(Hooks hooks);

/// Waits for the GPUs if any of these is pinned, since a non-blocking copy to or from it may not
/// have run yet. Nothing tells which stream has that copy, so the main thread waits for them all.
/// Another waits only for its current ones, or it would break a graph that training is capturing.
void await_copies(std::span<const at::Tensor> tensors);

/// Makes it safe to free tensors that an asynchronous save has yet to read on their device's
/// current stream.
void release(std::span<const at::Tensor> tensors);

}  // namespace tensorcas::libtorch
