// Devices, their contexts, and each thread's last error.

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <string_view>
#include <utility>

#include "tests/emulation/state.h"

namespace emulation {
namespace {

thread_local int selected_device = 0;
thread_local Gpu* bound_context = nullptr;
thread_local cudaError_t last_error = cudaSuccess;

bool exists(int device) { return device >= 0 && device < state().device_count; }

int unsupported_driver_call() { return cudaErrorNotSupported; }

}  // namespace

State::State() {
  for (int device = 0; device < kMostDevices; ++device) gpus[device].default_stream.device = device;
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
    const std::string_view list = visible;
    device_count = list.empty() || list[0] == '-' ? 0 : list.find(',') == list.npos ? 1 : 2;
  }
}

State& state() {
  static auto& instance = *new State;
  return instance;
}

int bound_device() { return bound_context != nullptr ? bound_context->default_stream.device : -1; }

int current_device() { return bound_context != nullptr ? bound_device() : selected_device; }

void use_context() {
  bound_context = &state().gpus[current_device()];
  bound_context->has_context = true;
}

bool is_forked() {
  pid_t first = 0;
  return !state().started_in.compare_exchange_strong(first, getpid()) && first != getpid();
}

cudaError_t noted(cudaError_t status) {
  if (status != cudaSuccess && status != cudaErrorNotReady) last_error = status;
  return status;
}

// NOLINTBEGIN(readability-identifier-naming): CUDA's own names.
extern "C" {

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorInvalidDevice:
      return "invalid device ordinal";
    case cudaErrorNoKernelImageForDevice:
      return "no kernel image is available for execution on the device";
    case cudaErrorNotSupported:
      return "the stand-in does not support this call or kernel";
    default:
      return "a call to the stand-in failed";
  }
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = 13990;  // New enough for any PyTorch that is built for CUDA 13.
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  is_forked();  // From now on a child cannot use CUDA.
  *count = state().device_count;
  return noted(*count > 0 ? cudaSuccess : cudaErrorNoDevice);
}

/// The first fields of CUDA 13's structure. The stand-in leaves the later ones as they are.
struct cudaDeviceProp {
  char name[256];
  char uuid[16];
  char luid[8];
  unsigned luidDeviceNodeMask;
  std::size_t totalGlobalMem, sharedMemPerBlock;
  int regsPerBlock, warpSize;
  std::size_t memPitch;
  int maxThreadsPerBlock, maxThreadsDim[3], maxGridSize[3];
  std::size_t totalConstMem;
  int major, minor;
  std::size_t textureAlignment, texturePitchAlignment;
  int multiProcessorCount;
};

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  if (!exists(device)) return noted(cudaErrorInvalidDevice);
  *properties = {};
  std::strcpy(properties->name, "Stand-in (emulated on the CPU)");
  properties->totalGlobalMem = kDeviceBytes;
  properties->warpSize = 32;
  properties->maxThreadsPerBlock = 1024;
  properties->major = 9;
  properties->multiProcessorCount = 1;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, int /*attribute*/, int /*device*/) {
  *value = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int /*device*/, int /*peer*/) {
  *can = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  if (is_forked()) return noted(cudaErrorInitializationError);
  *device = current_device();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (is_forked()) return noted(cudaErrorInitializationError);
  if (!exists(device)) return noted(cudaErrorInvalidDevice);
  selected_device = device;
  bound_context = nullptr;
  use_context();
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             int* status) {
  *function = dlsym(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), symbol);
  // PyTorch looks up many functions that it then never calls.
  if (*function == nullptr) *function = reinterpret_cast<void*>(unsupported_driver_call);
  if (status != nullptr) *status = 0;
  return cudaSuccess;
}

// The driver's interface. Its error codes are the runtime's, and a device's handle is its ordinal.

int cuInit(unsigned /*flags*/) { return is_forked() ? cudaErrorInitializationError : cudaSuccess; }

int cuDeviceGet(int* device, int ordinal) {
  if (state().started_in != getpid()) return cudaErrorInitializationError;
  *device = ordinal;
  return exists(ordinal) ? cudaSuccess : cudaErrorInvalidDevice;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return cudaDeviceGetAttribute(value, attribute, device);
}

int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  if (!exists(device)) return cudaErrorInvalidDevice;
  *flags = 0;
  *active = state().gpus[device].has_context ? 1 : 0;
  return cudaSuccess;
}

int cuDevicePrimaryCtxRetain(Gpu** context, int device) {
  if (!exists(device)) return cudaErrorInvalidDevice;
  *context = &state().gpus[device];
  (*context)->has_context = true;
  return cudaSuccess;
}

int cuCtxGetCurrent(Gpu** context) {
  if (is_forked()) return cudaErrorInitializationError;
  *context = bound_context;
  return cudaSuccess;
}

int cuCtxSetCurrent(Gpu* context) {
  bound_context = context;
  return cudaSuccess;
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace emulation
