#pragma once

// Takes the place of the real header: Thrust runs on the host, when the emulated stream gets to it.

#include <thrust/execution_policy.h>

#include "kernels/cuda/kernels.h"

namespace tensorcas::kernels {

template <class Algorithm>
void thrust_on_stream(cudaStream_t stream, const Scratch& scratch, Algorithm algorithm) {
  scratch(1024);  // Thrust's temporary storage.
  check(emulation::enqueue_like_thrust(stream, [algorithm] { algorithm(thrust::host); }),
        "listing chunks");
}

}  // namespace tensorcas::kernels
