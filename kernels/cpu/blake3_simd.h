#pragma once

// BLAKE3's inner loops with one input in each SIMD lane, dispatched at run time.

#include "kernels/cpu/blake3.h"

namespace tensorcas::kernels {

/// Hashes `count` whole leaves, none of them the root.
void hash_leaves(const std::byte* input, std::size_t count, std::uint64_t first_leaf,
                 const Blake3Mode& mode, ChainingValue* out);

/// Hashes `count` pairs of neighbours, none of them the root. `out` may equal `children`.
void hash_parents(const ChainingValue* children, std::size_t count, const Blake3Mode& mode,
                  ChainingValue* out);

}  // namespace tensorcas::kernels
