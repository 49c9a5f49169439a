#pragma once

// Batched operations on device memory. Every pointer is a device pointer, the stream belongs to
// the current device, and nothing waits for the stream unless it says so. Failures throw
// DeviceError.

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <functional>

#include "tensorcas/address.h"

namespace tensorcas::kernels {

/// Bytes at any alignment.
struct Extent {
  const std::byte* data;
  std::uint64_t size;
};

/// At most kChunkSize bytes to move from an offset in staging memory to their destination.
struct Piece {
  std::byte* destination;
  std::uint32_t offset;
  std::uint32_t size;
};

/// Returns device memory, aligned to 256 bytes, that stays valid for the work being enqueued.
/// It must clear the thread's last CUDA error, which Thrust would report as its own.
using Scratch = std::function<void*(std::size_t bytes)>;

/// Gathered chunks start at multiples of this, so that they take the fast paths.
inline constexpr std::uint64_t kStagingAlignment = 16;

constexpr std::uint64_t staged_size(std::uint64_t size) {
  return (size + kStagingAlignment - 1) / kStagingAlignment * kStagingAlignment;
}

/// Cuts buffers into their `total_chunks` chunks. Empty buffers have none.
void split_into_chunks(const Extent* buffers, std::size_t count, std::size_t total_chunks,
                       Extent* chunks, const Scratch& scratch, cudaStream_t stream);

/// Writes the BLAKE3 hash of each extent of at most kChunkSize bytes, in one launch.
/// `addresses` is aligned to 4 bytes.
void hash_chunks(const Extent* chunks, std::size_t count, Address* addresses, cudaStream_t stream);

/// Compacts the `selected_count` chunks whose flag is set, and gives each the offset it would have
/// if all were packed end to end by staged_size(). May wait for the stream.
void select_chunks(const Extent* chunks, const std::uint8_t* flags, std::size_t count,
                   std::size_t selected_count, Extent* selected, std::uint64_t* offsets,
                   const Scratch& scratch, cudaStream_t stream);

/// Copies chunk i to `staging + offsets[i] - offsets[0]`, and describes the copy in `staged[i]`.
void gather(const Extent* chunks, const std::uint64_t* offsets, std::size_t count,
            std::byte* staging, Extent* staged, cudaStream_t stream);

void scatter(const std::byte* staging, const Piece* pieces, std::size_t count, cudaStream_t stream);

/// Throws DeviceError, saying that `doing` failed, unless `status` is cudaSuccess.
void check(cudaError_t status, const char* doing);

}  // namespace tensorcas::kernels
