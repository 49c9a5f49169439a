#pragma once

// A summary is the whole state of a store after one record, which other systems call a log
// checkpoint. A replay can start from it, so the records before it can be deleted.

#include "store/format/record.h"

namespace tensorcas {

struct Summary {
  struct WrittenOff {
    Address address;
    std::uint64_t record;
  };

  std::uint64_t number = 0;
  /// Those of the latest records, up to this one. A writer that was overtaken looks for its own.
  std::vector<std::uint64_t> checksums{};
  /// The record that announced the store's first fence. It is never deleted.
  std::uint64_t first_fenced = 0;
  std::vector<Fence> fences{};  ///< All that may still exist, oldest first.
  std::vector<WrittenOff> written_off{};
  std::vector<PackStatus> packs{};
  std::vector<NameRecord> names{};  ///< Oldest first.
  std::vector<AddManifest> manifests{};

  /// Nothing if it is too old, or too new.
  std::optional<std::uint64_t> checksum_of(std::uint64_t record) const;

  Bytes encode() const;
  /// Throws CorruptError if the bytes are damaged.
  static Summary decode(ByteSpan bytes);
};

}  // namespace tensorcas
