#pragma once

// Batched operations on device memory. Every pointer is a device pointer, the stream belongs to
// the current device, and nothing waits for the stream. Failures throw DeviceError.
//
// The host builds each list of work, and no kernel writes a pointer. So a kernel that computes
// nonsense on some card gives a wrong answer, which is checked, and does not fault.

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "tensorcas/address.h"

namespace tensorcas::kernels {

/// At most kChunkSize bytes, at any alignment.
struct Extent {
  const std::byte* data;
  std::uint64_t size;
};

/// At most kChunkSize bytes to copy, at any alignment, and up to 15 zeros to write after them.
struct Piece {
  std::byte* to;
  const std::byte* from;
  std::uint32_t size;
  std::uint32_t padding;
};

/// In staging memory, chunks start at multiples of this, so that they take the fast paths.
inline constexpr std::uint64_t kStagingAlignment = 16;

constexpr std::uint64_t staged_size(std::uint64_t size) {
  return (size + kStagingAlignment - 1) / kStagingAlignment * kStagingAlignment;
}

/// Writes the BLAKE3 hash of each extent, in one launch. `addresses` is aligned to 4 bytes.
void hash_chunks(const Extent* chunks, std::size_t count, Address* addresses, cudaStream_t stream);

/// Writes the checksum of each extent, seeded with its address as in a pack, in one launch. The
/// extents have the staging alignment, and `addresses` is aligned to 8 bytes.
void checksum_chunks(const Extent* chunks, const Address* addresses, std::size_t count,
                     std::uint64_t* checksums, cudaStream_t stream);

/// Gathers chunks into staging memory, or scatters them from there, in one launch.
void copy_pieces(const Piece* pieces, std::size_t count, cudaStream_t stream);

/// CUDA loads a kernel onto a device at its first launch, unless these have done so. They are also
/// how to learn whether this build has code for the device.
cudaError_t load_hash_kernel();
cudaError_t load_copy_kernel();
cudaError_t load_checksum_kernel();

/// Throws DeviceError, saying that `doing` failed, unless `status` is cudaSuccess.
void check(cudaError_t status, const char* doing);

}  // namespace tensorcas::kernels
