#include <string>

#include "kernels/cuda/kernels.h"
#include "tensorcas/error.h"

namespace tensorcas::kernels {
namespace {

const char* advice(cudaError_t status) {
  switch (status) {
    case cudaErrorMemoryAllocation:
      return "free some memory, or lower device_budget and host_budget";
    case cudaErrorInsufficientDriver:
    case cudaErrorNoDevice:
    case cudaErrorInvalidDevice:
      return "check that nvidia-smi shows this GPU and a driver as new as this build's toolkit";
    case cudaErrorInitializationError:
      return "CUDA does not work after fork() if the parent had used it: start the process with "
             "spawn, or keep its data on the CPU";
    case cudaErrorInvalidResourceHandle:
      return "check that each buffer's stream still exists and belongs to its device";
    default:
      return "earlier work can cause this too: rerun with CUDA_LAUNCH_BLOCKING=1 to find its "
             "source";
  }
}

}  // namespace

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Otherwise the caller's next check would report our failure as its own.
  throw DeviceError(std::string("CUDA failed while ") + doing + ": " + cudaGetErrorString(status) +
                    "; " + advice(status));
}

}  // namespace tensorcas::kernels
