#pragma once

// Choosing the GPU that this thread's CUDA calls go to, without disturbing the rest of the process.

#include <cuda_runtime.h>

#include <exception>
#include <map>
#include <mutex>
#include <vector>

#include "kernels/cuda/kernels.h"
#include "support/fork.h"
#include "tensorcas/buffer.h"

namespace tensorcas {

/// Makes a device current for a scope, and leaves the thread with the context that it had, or none.
/// Within it, this thread does not disturb a graph that another thread is capturing.
///
/// Call the runtime only within one. On a thread without a context, almost any call creates one on
/// device 0, which takes hundreds of megabytes there.
class OnDevice {
 public:
  explicit OnDevice(Device device);
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice();

 private:
  void* previous_context_ = nullptr;
  cudaStreamCaptureMode capture_mode_ = cudaStreamCaptureModeRelaxed;
};

/// For a call that may run the caller's hooks, which are free to select another device. `device`
/// is the current one, and will be afterwards.
template <class Call>
auto staying_on(Device device, const Call& call) {
  const OnDevice scope(device);
  return call();
}

/// Cleans up on a device. A failure here follows an earlier one that was reported, or means that
/// the process is exiting.
template <class Cleanup>
void quietly_on(Device device, const Cleanup& cleanup) noexcept {
  try {
    kernels::check(staying_on(device, cleanup), "cleaning up");
  } catch (const std::exception&) {
    return;
  }
}

/// This process's T for a GPU, and a lock that guards it. It is never destroyed.
template <class T>
std::pair<std::unique_lock<std::mutex>, T&> locked_for(Device device) {
  struct All {
    std::mutex mutex;
    std::map<Device, T> by_device;
  };
  static auto& all = *new PerProcess<All>;
  std::unique_lock lock(all.get().mutex);
  return {std::move(lock), all.get().by_device[device]};
}

/// The GPUs on which this process has a context. Asking does not start CUDA.
std::vector<Device> gpus_in_use();

}  // namespace tensorcas
