#include "store/device/cuda/on_device.h"

#include <dlfcn.h>

#include "tensorcas/error.h"

namespace tensorcas {
namespace {

using kernels::check;

/// Every CUDA runtime in the process, PyTorch's too, takes the current device from the context that
/// the driver has bound to the thread. So these switch devices without leaving a trace in any
/// runtime. They come straight from the driver, since asking the runtime for them is a call too.
/// Their error codes are the runtime's.
struct Driver {
  explicit Driver(void* library) {
    const auto find = [&]<class Function>(Function*& function, const char* name) {
      function = reinterpret_cast<Function*>(dlsym(library, name));
    };
    find(get_device, "cuDeviceGet");
    find(get_primary_state, "cuDevicePrimaryCtxGetState");
    find(retain_primary, "cuDevicePrimaryCtxRetain");
    find(get_current, "cuCtxGetCurrent");
    find(set_current, "cuCtxSetCurrent");
  }

  cudaError_t (*get_device)(int* handle, int ordinal) = nullptr;
  cudaError_t (*get_primary_state)(int handle, unsigned* flags, int* active) = nullptr;
  cudaError_t (*retain_primary)(void** context, int handle) = nullptr;
  cudaError_t (*get_current)(void** context) = nullptr;
  cudaError_t (*set_current)(void* context) = nullptr;
};

void* loaded_driver() { return dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD); }

/// It must be loaded.
const Driver& driver() {
  static const Driver instance(loaded_driver());
  return instance;
}

/// The context that cudaSetDevice() would choose. It is retained until the process ends.
void* primary_context(Device device) {
  using Context = void*;
  const auto [lock, retained] = locked_for<Context>(device);
  if (retained != nullptr) return retained;
  if (!device.is_cuda()) {
    throw DeviceError(device.str() + " is not an NVIDIA GPU; set Hooks::copy to reach its memory");
  }
  const std::string doing = "selecting " + device.str();
  int count = 0;
  int handle = 0;
  void* context = nullptr;
  check(cudaGetDeviceCount(&count), doing.c_str());  // Loads and starts the driver.
  check(driver().get_device(&handle, device.ordinal()), doing.c_str());
  check(driver().retain_primary(&context, handle), doing.c_str());
  return retained = context;
}

}  // namespace

OnDevice::OnDevice(Device device) {
  void* context = primary_context(device);
  check(driver().get_current(&previous_context_), "selecting a GPU");
  check(driver().set_current(context), "selecting a GPU");
  cudaThreadExchangeStreamCaptureMode(&capture_mode_);
}

OnDevice::~OnDevice() {
  cudaThreadExchangeStreamCaptureMode(&capture_mode_);
  driver().set_current(previous_context_);
}

std::vector<Device> gpus_in_use() {
  std::vector<Device> devices;
  if (loaded_driver() == nullptr) return devices;
  // This fails for the first ordinal if nobody has started the driver.
  for (int ordinal = 0, handle = 0; driver().get_device(&handle, ordinal) == cudaSuccess;
       ++ordinal) {
    unsigned flags = 0;
    int active = 0;
    if (driver().get_primary_state(handle, &flags, &active) == cudaSuccess && active != 0) {
      devices.push_back(Device::cuda(ordinal));
    }
  }
  return devices;
}

}  // namespace tensorcas
