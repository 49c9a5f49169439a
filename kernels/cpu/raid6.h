#pragma once

// This adds shards to the two rows of RAID 6 parity, in one pass over them. ISA-L can only compute
// whole rows quickly, and takes twice as long to add to them. It is the reference in the tests.

#include <array>
#include <cstddef>
#include <cstdint>

namespace tensorcas::kernels {

/// The products of one element of GF(256) with 0 to 15, and then with 16 times those. It is what
/// ISA-L's gf_vect_mul_init() gives.
using ProductTable = std::array<std::uint8_t, 32>;

/// Some consecutive shards of one stripe.
struct Shards {
  const std::byte* first;
  std::size_t count;  ///< At least 1.
  std::size_t stride;
  std::size_t size;  ///< Of each one, and a multiple of 64.
};

/// Adds shard i to `p`, and 2^i times `weight` times it to `q`.
void add_to_raid6(const Shards& shards, const ProductTable& weight, std::byte* p, std::byte* q);

}  // namespace tensorcas::kernels
