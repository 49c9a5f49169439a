#pragma once

// Decides, once for each GPU and process, whether the kernels may be trusted with its data.

#include "store/device/gpu.h"
#include "tensorcas/gpu.h"

namespace tensorcas {

/// Returns what `start` makes, or null if the GPU cannot run the kernels, for good or just now.
template <class Start>
auto if_kernels_work(Device device, Stream stream, const Hooks& hooks, const Start& start)
    -> decltype(start()) {
  try {
    if (device.is_cuda() && why_no_kernels(device, stream, hooks).empty()) return start();
  } catch (const NoScratchMemory&) {
  }
  return nullptr;
}

}  // namespace tensorcas
