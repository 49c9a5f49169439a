#pragma once

// Reed-Solomon parity lets a pack heal itself. The pack's body is cut into shards, and those into
// groups. Within a group, neighbouring shards belong to different stripes, and each stripe has two
// shards of parity. So any two shards of a stripe can be rebuilt, which covers a hole of 64 KiB
// anywhere.
//
// The parity of all groups follows the body, and then comes a checksum for each shard. A read that
// meets no damage touches neither. docs/format.md has the exact layout.

#include <array>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "support/aligned_buffer.h"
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

/// The parity of one group, while it is being computed. That is much faster for bytes which
/// are still in a core's cache, so each thread adds the shards that it has just written.
class GroupParity {
 public:
  /// With `may_fuse`, it computes parity and checksums in one pass, if the CPU can.
  explicit GroupParity(bool may_fuse = true) : may_fuse_(may_fuse) {}

  /// Takes whole shards that begin with number `first`. Many threads may call it at once, and in
  /// any order, but with each shard only once.
  void add(ByteSpan shards, std::size_t first);

 private:
  friend class ParityEncoder;

  bool may_fuse_;
  std::mutex mutex_;
  std::map<std::thread::id, AlignedBuffer>
      sums_;  // P and Q of each stripe, over one thread's shards.
  std::array<std::optional<std::uint32_t>, kGroupSize / kShardSize> checksums_{};
};

class ParityEncoder {
 public:
  /// Takes the next bytes of the body: whole groups, or whole shards at its end.
  void add(ByteSpan body);
  /// The same for one group, of which `begun` has had some shards already.
  void add(ByteSpan group, GroupParity& begun);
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
