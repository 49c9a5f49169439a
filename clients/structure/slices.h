// Reads a slice of a stored tensor, whatever its strides, and touches few chunks outside it.
#pragma once

#include <list>

#include "support/aligned_buffer.h"
#include "tensorcas/snapshot.h"

namespace tensorcas::structure {

/// Some of the indices of one dimension.
struct Span {
  std::int64_t start = 0;
  std::int64_t count = 0;
  std::int64_t step = 1;
};

/// Keeps the last few chunks of which a slice took only a little, so that a loop over rows decodes
/// each chunk once. It is for one thread at a time.
class SliceReader {
 public:
  /// Fills host memory with the stored elements of the slice, in row-major order. There is one span
  /// for each dimension. Throws InvalidArgumentError if they or the memory do not fit the tensor.
  void read(Reader& reader, const StoredTensor& tensor, std::span<const Span> spans,
            MutableByteSpan into);

 private:
  /// The part of a chunk that belongs to a tensor.
  struct Kept {
    Address storage{};
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
    AlignedBuffer bytes{kChunkSize};
  };

  /// The tensor's bytes from this offset in its storage to the end of their chunk.
  ByteSpan chunk_from(Reader& reader, const StoredTensor& tensor, std::uint64_t offset);

  std::list<Kept> kept_;  ///< The most recently used is first.
};

}  // namespace tensorcas::structure
