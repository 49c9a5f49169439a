#pragma once

// A small save writes one file, which is both a pack and the record that adds it. That takes one
// write and one sync, and a crash leaves nothing to clean up. The record lies between the objects
// and the table.

#include "store/format/pack.h"
#include "support/aligned_buffer.h"

namespace tensorcas {

/// A save whose pack would be larger writes it as a file of its own.
inline constexpr std::size_t kLargestInlinePack = std::size_t{1088} << 10;

/// A pack that is still in memory. Its id does not say yet which record it goes into.
struct InlinePack {
  PackId id;
  ByteSpan objects;
  ByteSpan table;  ///< From encode_pack_table().

  std::uint64_t file_size(std::size_t record_size) const;
  /// The result has that size.
  AlignedBuffer encode(ByteSpan record) const;
};

}  // namespace tensorcas
