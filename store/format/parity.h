#pragma once

// Reed-Solomon parity lets a pack heal itself. The pack's body is cut into shards, and those into
// groups. Within a group, neighbouring shards belong to different stripes, and each stripe has two
// shards of parity. So any two shards of a stripe can be rebuilt, which covers a hole of 64 KiB
// anywhere.
//
// The parity of all groups follows the body, and then comes a checksum for each shard. A read that
// meets no damage touches neither. docs/format.md has the exact layout.

#include <optional>

#include "support/layouts.h"
#include "tensorcas/buffer.h"

namespace tensorcas {

inline constexpr std::size_t kShardSize = 4096;
inline constexpr std::size_t kGroupSize = std::size_t{4} << 20;
inline constexpr std::size_t kStripes = 9;
inline constexpr std::size_t kGroupParitySize = 2 * kStripes * kShardSize;

/// `body_size` is a multiple of kShardSize.
std::uint64_t size_with_parity(std::uint64_t body_size);
/// The reverse. Nothing if no body gives a file of this size.
std::optional<std::uint64_t> size_without_parity(std::uint64_t file_size);

class ParityEncoder {
 public:
  /// Takes the next bytes of the body: whole groups, or whole shards at its end. They must be
  /// aligned like an AlignedBuffer.
  void add(ByteSpan body);
  /// Returns what follows the body.
  Bytes finish();

 private:
  Bytes parity_;
  std::vector<std::uint32_t> checksums_;
};

/// Where the three parts of one group lie in a pack.
struct GroupRanges {
  ByteRange data;
  ByteRange parity;
  ByteRange checksums;
};
GroupRanges ranges_of_group(std::uint64_t body_size, std::uint64_t group);

/// Rebuilds the damaged shards of `data`, in each stripe that has enough sound ones. Returns
/// whether any shard failed its checksum. `data` must be aligned like an AlignedBuffer.
bool mend_group(MutableByteSpan data, ByteSpan parity, ByteSpan checksums);

}  // namespace tensorcas
