#pragma once

// Stores an imported tensor that lies in several segments, as one of DCP does.
//
// Where its shards are ranges of its rows, as FSDP's are, it is stored as one storage, and the
// files refer to parts of that. It then has the address that it has in any other snapshot, however
// many ranks saved it. Other shards become a sharded storage.

#include "clients/files/parsed_file.h"
#include "tensorcas/objects.h"

namespace tensorcas::files {

/// Fills memory with the bytes of a segment, from an offset within it.
using ReadSegment = std::function<void(const Segment&, std::uint64_t offset, MutableByteSpan)>;

/// The segments by where they start among the tensor's bytes. Empty unless each is one range of
/// those.
std::map<std::uint64_t, std::size_t> row_ranges_of(const FileTensor& tensor,
                                                   std::span<const Segment> segments);

/// `storages` has one for each segment.
Address put_shards_of(const FileTensor& tensor, std::span<const Segment> segments,
                      std::span<const Address> storages, const ReadSegment& read,
                      Transaction& transaction);

}  // namespace tensorcas::files
