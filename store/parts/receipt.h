#pragma once

#include "store/write/committer.h"
#include "tensorcas/parts.h"

namespace tensorcas {

/// What a part tells the process that joins it. It is never stored.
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
  std::vector<Shard> shards{};

  Bytes encode() const;
  /// Throws InvalidArgumentError unless the bytes came from encode().
  static Receipt decode(ByteSpan bytes);
};

}  // namespace tensorcas
