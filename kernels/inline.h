#pragma once

// TENSORCAS_INLINE marks the small functions that the host and a GPU both call.

#ifdef __CUDACC__
#define TENSORCAS_INLINE __host__ __device__ __forceinline__
#else
#define TENSORCAS_INLINE inline __attribute__((always_inline))
#endif
