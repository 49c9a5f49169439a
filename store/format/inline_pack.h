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
  MutableByteSpan
      room{};  ///< If it is not empty, it begins with the objects, and the rest is free.

  std::uint64_t file_size(std::size_t record_size) const;
  /// Returns the file. It lies in `room` if it fits, which spares a copy, and otherwise in
  /// `memory`.
  ByteSpan encode(ByteSpan record, std::optional<AlignedBuffer>& memory) const;
};

}  // namespace tensorcas
