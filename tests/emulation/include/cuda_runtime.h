#pragma once

// A stand-in for the part of CUDA that tensorcas uses, so that the real kernels and pipelines can
// run on a host. It is as unhelpful as CUDA is allowed to be:
//
//   - nothing on a stream runs until somebody waits for it;
//   - the host faults if it touches device memory, and fresh device memory holds garbage;
//   - streams, events and memory belong to one of two devices, and using them on another fails;
//   - a call that graph capture forbids fails, and invalidates the capture;
//   - a failure stays the thread's last error until it is fetched, and Thrust trips over it;
//   - a forked child cannot select a device.
//
// It says nothing about speed, nor about what nvcc makes of the code.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <type_traits>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's own names.

// Thrust pulls in NVIDIA's declarations wherever it finds them. Such a file only calls enqueue().
#ifndef __CUDA_RUNTIME_API_H__

#define CUDART_VERSION 13000

#define __global__
#define __host__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

struct dim3 {
  unsigned x, y = 1, z = 1;
  constexpr dim3(unsigned count = 1) : x(count) {}
};

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

enum cudaError {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorMemoryAllocation,
  cudaErrorInsufficientDriver,
  cudaErrorNoDevice,
  cudaErrorInvalidDevice,
  cudaErrorNoKernelImageForDevice,
  cudaErrorInvalidResourceHandle,
  cudaErrorInvalidConfiguration,
  cudaErrorIllegalAddress,
  cudaErrorInitializationError,
  cudaErrorInvalidDeviceFunction,
  cudaErrorUnsupportedPtxVersion,
  cudaErrorNotSupported,
  cudaErrorStreamCaptureUnsupported,
  cudaErrorStreamCaptureInvalidated,
  cudaErrorStreamCaptureImplicit,
};
using cudaError_t = cudaError;
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
enum cudaStreamCaptureMode { cudaStreamCaptureModeGlobal, cudaStreamCaptureModeRelaxed };
inline constexpr unsigned cudaHostAllocPortable = 1;
inline constexpr unsigned cudaEventBlockingSync = 1;
inline constexpr unsigned cudaEventDisableTiming = 2;
inline constexpr unsigned cudaStreamDefault = 0;
inline constexpr unsigned cudaStreamNonBlocking = 1;

using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
using cudaGraph_t = struct CUgraph_st*;

extern CUstream_st* const cudaStreamPerThread;

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  cudaStream_t stream;
};

const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetLastError();
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaGetDriverEntryPointByVersion(const char* symbol, void** function, unsigned version,
                                             unsigned long long flags);

cudaError_t cudaMalloc(void** memory, std::size_t bytes);
cudaError_t cudaFree(void* memory);
cudaError_t cudaMallocAsync(void** memory, std::size_t bytes, cudaStream_t stream);
cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream);
cudaError_t cudaHostAlloc(void** memory, std::size_t bytes, unsigned flags);
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t stream);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status);
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode);
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, void (*function)(void*), void* argument);

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventSynchronize(cudaEvent_t event);

namespace emulation {

/// Whether these bytes lie within one live allocation of the current device.
bool on_current_device(const void* memory, std::size_t bytes);
cudaError_t launch(const cudaLaunchConfig_t& config, std::function<void()> thread_body);
/// Ends the test program: the kernel did something that a GPU would fault or hang on.
[[noreturn]] void fault(const char* what);

template <class T>
bool is_valid_argument(T argument) {
  if constexpr (std::is_pointer_v<T>) return on_current_device(argument, 0);
  return true;
}

}  // namespace emulation

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments... arguments) {
  if (!(emulation::is_valid_argument(arguments) && ...)) return cudaErrorIllegalAddress;
  return emulation::launch(*config, [=] { kernel(arguments...); });
}

extern dim3 threadIdx;
extern dim3 blockIdx;

void __syncthreads();

template <class T>
T __ldg(const T* memory) {
  if (reinterpret_cast<std::uintptr_t>(memory) % sizeof(T) != 0)
    emulation::fault("misaligned load");
  return *memory;
}

inline std::uint32_t __funnelshift_r(std::uint32_t low, std::uint32_t high, std::uint32_t shift) {
  return static_cast<std::uint32_t>((std::uint64_t{high} << 32 | low) >> (shift % 32));
}

#endif

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace emulation {

/// Adds work to a stream of the current device. Device memory is open to it when it runs.
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);
/// The same, but reports any earlier error of the thread as its own, as Thrust's launches do.
cudaError_t enqueue_like_thrust(cudaStream_t stream, std::function<void()> work);

}  // namespace emulation
