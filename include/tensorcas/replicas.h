#pragma once

// A ReplicaCheck finds out whether the ranks of a job hold the same values in tensors that should
// be copies of each other. It does the hashing and the comparing, and the caller does the
// collectives:
//
//     const ReplicaCheck check(tensors, sets, rank);
//     if (!ReplicaCheck::all_agree(all_reduce_sum(check.checksum())))
//       odd = ReplicaCheck::compare(all_gather(check.listing()));

#include <array>
#include <span>
#include <string>
#include <vector>

#include "tensorcas/short_digest.h"
#include "tensorcas/tensor.h"

namespace tensorcas::capture {

using Ranks = std::vector<std::uint32_t>;

struct Replica {
  std::string key{};
  ConstTensor tensor{};   ///< As digest() takes it.
  std::uint32_t set = 0;  ///< Which of the sets of ranks should have the same.
};

struct OddReplica {
  std::string key{};
  /// Those that lack the tensor or differ from most. Without a majority, all that should have it.
  Ranks ranks{};
  bool has_majority = false;
};

class ReplicaCheck {
 public:
  using Checksum = std::array<std::int64_t, 3>;

  /// Waits for the digests. Each set of ranks must hold this one.
  ReplicaCheck(std::span<const Replica> tensors, std::vector<Ranks> sets, std::uint32_t rank,
               const Hooks& hooks = {});

  /// This rank's term of a sum over all ranks. It has the same size whatever each of them holds.
  Checksum checksum() const;
  static bool all_agree(const Checksum& sum);

  /// This rank's keys and digests.
  Bytes listing() const;
  /// Takes the listings of all ranks.
  static std::vector<OddReplica> compare(std::span<const Bytes> listings);

 private:
  struct Item {
    std::string key;
    std::uint32_t set;
    ShortDigest digest;
  };

  std::vector<Ranks> sets_;
  std::uint32_t rank_;
  std::vector<Item> items_;
};

/// For people: "rank 2 differs from the others in 'fc.weight.grad'", and so on for the first few.
std::string describe(std::span<const OddReplica> odd);

}  // namespace tensorcas::capture
