#pragma once

// The part of the CUDA runtime's interface that tensorcas and its tests use, for compiling the real
// kernels and pipelines against the stand-in. Constants and layouts have CUDA's own values, because
// PyTorch calls the same functions.
//
// The stand-in is as unhelpful as CUDA is allowed to be:
//
//   - nothing on a stream runs until somebody waits for it;
//   - the host faults if it touches device memory, and fresh device memory holds garbage;
//   - streams, events and memory belong to one of two devices, and using them on another fails;
//   - a thread that has no context gets one from almost any call, by default on device 0;
//   - a call that graph capture forbids fails, and invalidates the capture;
//   - a failure stays the thread's last error until it is fetched;
//   - a forked child cannot use a device.
//
// It says nothing about speed, nor about what nvcc makes of the code.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <type_traits>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's own names.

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
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInitializationError = 3,
  cudaErrorInvalidConfiguration = 9,
  cudaErrorInsufficientDriver = 35,
  cudaErrorNoDevice = 100,
  cudaErrorInvalidDevice = 101,
  cudaErrorNoKernelImageForDevice = 209,
  cudaErrorInvalidResourceHandle = 400,
  cudaErrorNotReady = 600,
  cudaErrorIllegalAddress = 700,
  cudaErrorNotSupported = 801,
  cudaErrorStreamCaptureUnsupported = 900,
  cudaErrorStreamCaptureInvalidated = 901,
  cudaErrorStreamCaptureImplicit = 906,
};
using cudaError_t = cudaError;
enum cudaMemcpyKind {
  cudaMemcpyHostToHost,
  cudaMemcpyHostToDevice,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault,
};
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
enum cudaStreamCaptureMode {
  cudaStreamCaptureModeGlobal,
  cudaStreamCaptureModeThreadLocal,
  cudaStreamCaptureModeRelaxed,
};
inline constexpr unsigned cudaHostAllocPortable = 1;
inline constexpr unsigned cudaHostRegisterPortable = 1;
inline constexpr unsigned cudaEventBlockingSync = 1;
inline constexpr unsigned cudaEventDisableTiming = 2;
inline constexpr unsigned cudaStreamDefault = 0;
inline constexpr unsigned cudaStreamNonBlocking = 1;

using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
using cudaGraph_t = struct CUgraph_st*;
using cudaGraphNode_t = struct CUgraphNode_st*;

#define cudaStreamPerThread (reinterpret_cast<cudaStream_t>(2))

struct cudaFuncAttributes {};

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  cudaStream_t stream;
};

extern "C" {

const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetLastError();
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total);
cudaError_t cudaMalloc(void** memory, std::size_t bytes);
cudaError_t cudaFree(void* memory);
cudaError_t cudaMallocAsync(void** memory, std::size_t bytes, cudaStream_t stream);
cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream);
cudaError_t cudaHostAlloc(void** memory, std::size_t bytes, unsigned flags);
cudaError_t cudaHostRegister(void* memory, std::size_t bytes, unsigned flags);
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* memory, int value, std::size_t bytes, cudaStream_t stream);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, void (*function)(void*), void* argument);

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventSynchronize(cudaEvent_t event);

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status);
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode);
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph);
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, std::size_t* count);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);

}  // extern "C"

namespace emulation {

/// Whether these bytes lie within one live allocation of the current device.
bool on_current_device(const void* memory, std::size_t bytes);
cudaError_t load_kernel(const void* kernel);
cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel,
                   std::function<void()> thread_body);
/// Ends the test program: the kernel did something that a GPU would fault or hang on.
[[noreturn]] void fault(const char* what);

/// What the card that is running gets wrong in __funnelshift_rc().
extern std::uint32_t stuck_bits;

template <class T>
bool is_valid_argument(T argument) {
  if constexpr (std::is_pointer_v<T>) return on_current_device(argument, 0);
  return true;
}

}  // namespace emulation

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* /*attributes*/, Kernel* kernel) {
  return emulation::load_kernel(reinterpret_cast<const void*>(kernel));
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments... arguments) {
  if (!(emulation::is_valid_argument(arguments) && ...)) return cudaErrorIllegalAddress;
  return emulation::launch(*config, reinterpret_cast<const void*>(kernel),
                           [=] { kernel(arguments...); });
}

extern dim3 threadIdx;
extern dim3 blockIdx;

void __syncthreads();
unsigned __shfl_up_sync(unsigned mask, unsigned value, unsigned distance);

inline unsigned __popc(unsigned word) { return std::popcount(word); }
inline int __ffs(int word) { return __builtin_ffs(word); }
inline int __clz(int word) { return std::countl_zero(static_cast<std::uint32_t>(word)); }
inline int __clzll(long long word) { return std::countl_zero(static_cast<std::uint64_t>(word)); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned word = 0;
  for (int i = 0; i < 4; ++i) {
    word |= ((std::uint64_t{high} << 32 | low) >> (selector >> 4 * i & 7) * 8 & 0xFF) << 8 * i;
  }
  return word;
}

// Only one fiber runs at a time, but TSan has to know that these do not race.
#ifdef __SANITIZE_THREAD__
inline void atomicAdd(unsigned* word, unsigned n) { __atomic_add_fetch(word, n, __ATOMIC_RELAXED); }
inline void atomicOr(unsigned* word, unsigned n) { __atomic_or_fetch(word, n, __ATOMIC_RELAXED); }
#else
inline void atomicAdd(unsigned* word, unsigned n) { *word += n; }
inline void atomicOr(unsigned* word, unsigned n) { *word |= n; }
#endif

inline std::uint64_t __umul64hi(std::uint64_t a, std::uint64_t b) {
  return static_cast<std::uint64_t>(static_cast<__uint128_t>(a) * b >> 64);
}

template <class T>
T __ldg(const T* memory) {
  if (reinterpret_cast<std::uintptr_t>(memory) % sizeof(T) != 0)
    emulation::fault("misaligned load");
  return *memory;
}

inline std::uint32_t __funnelshift_r(std::uint32_t low, std::uint32_t high, std::uint32_t shift) {
  return static_cast<std::uint32_t>((std::uint64_t{high} << 32 | low) >> (shift % 32));
}

inline std::uint32_t __funnelshift_rc(std::uint32_t low, std::uint32_t high, std::uint32_t shift) {
  return (shift < 32 ? __funnelshift_r(low, high, shift) : high) ^ emulation::stuck_bits;
}

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace emulation {

/// Adds work to a stream of the current device. Device memory is open to it when it runs.
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);

}  // namespace emulation
