#pragma once

// This does the work of raid6.h, and in the same pass most of that of each shard's CRC-32. The two
// use different units of a core, so together they take little longer than the CRC alone.

#include "kernels/cpu/raid6.h"

namespace tensorcas::kernels {

/// What is left of a shard after folding. Its CRC-32 from a cleared register, which in zlib's terms
/// continues from 0xffffffff, is the shard's own.
using FoldedShard = std::array<std::uint8_t, 32>;

/// With more, their lines would push each other out of the first cache.
inline constexpr std::size_t kMostFoldedShards = 6;

/// Adds up to kMostFoldedShards as add_to_raid6() does, and folds each into `folded`.
using AddAndFold = void (*)(const Shards& shards, const ProductTable& weight, std::byte* p,
                            std::byte* q, FoldedShard* folded);

/// Null unless the CPU has AVX2 and VPCLMULQDQ. Highway has no target for just those.
AddAndFold add_and_fold_kernel();

}  // namespace tensorcas::kernels
