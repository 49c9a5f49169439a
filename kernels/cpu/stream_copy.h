#pragma once

// A copy whose writes bypass the processor's caches. It need not read the memory that it
// overwrites, so it is nearly twice as fast as memcpy when no cache has that memory.

#include <cstddef>
#include <span>

namespace tensorcas::kernels {

/// A job that copies fewer chunks should use memcpy, since its result can stay in the caches.
inline constexpr std::size_t kFewestChunksToStream = 64;

/// The two may have any alignment, and must not overlap.
void stream_copy(std::span<const std::byte> from, std::byte* to);

}  // namespace tensorcas::kernels
