#pragma once

// A copy whose writes bypass the processor's caches. It need not read the memory that it
// overwrites, so it is nearly twice as fast as memcpy when no cache has that memory.

#include <cstddef>
#include <span>

namespace tensorcas::kernels {

/// The two may have any alignment, and must not overlap.
void stream_copy(std::span<const std::byte> from, std::byte* to);

/// Copies one of the `chunks` of a job. It streams only if they are too many to stay in the caches.
void copy_one_of(std::size_t chunks, std::span<const std::byte> from, std::byte* to);

}  // namespace tensorcas::kernels
