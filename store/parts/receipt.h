#pragma once

// When many processes save one snapshot, each sends a Receipt to the one that commits. It says
// which shards the sender wrote, and into which packs. It is never stored.

#include "store/write/committer.h"
#include "tensorcas/parts.h"

namespace tensorcas {

struct Receipt {
  struct Shard {
    KeyPath key{};
    DType dtype{};
    std::vector<std::int64_t> shape{};
    Box box{};
    std::string device{};
    Address storage{};
  };

  PreparedPacks prepared{};
  std::uint64_t new_bytes = 0;
  std::uint64_t downloaded_bytes = 0;
  /// For the snapshot's manifest: where the objects of the shards lie. Every rank needs the tensors
  /// that are in one piece, so their rows come apart from the rest, to go into the root section.
  ManifestPages section{};
  ManifestSection shared{};
  std::vector<Shard> shards{};

  Bytes encode() const;
  /// Throws InvalidArgumentError unless the bytes came from encode().
  static Receipt decode(ByteSpan bytes);
};

}  // namespace tensorcas
