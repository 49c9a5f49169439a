#pragma once

// Follows routes from chunks that are on GPUs. The kernels do that where the chunk is, so that only
// the deltas cross the bus. What they cannot do is downloaded, patched on the host, and sent back.

#include "store/codec/gpu_decoder.h"
#include "store/read/route.h"

namespace tensorcas {

enum class Patching { kCheckOnly, kWrite };

/// Route i, which has been read, starts from what places[i] holds. Returns whether each has led to
/// its chunk. The place of one that has not stays as it was.
std::vector<std::uint8_t> patch_on_gpus(std::span<const MutableBuffer> places,
                                        std::span<const Route> routes, Patching what,
                                        const GpuDecodeOptions& options, RouteDecoders& host,
                                        const Hooks& hooks);

}  // namespace tensorcas
