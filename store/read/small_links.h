#pragma once

// Reading a sparse delta with a system call of its own takes about a third as long as applying it.
// But one save puts those of neighbouring chunks side by side. So SmallLinks reads the small links
// of several chains at once, with one call for each stretch of a pack.

#include <functional>

#include "store/read/read_plan.h"
#include "support/aligned_buffer.h"

namespace tensorcas {

class SmallLinks {
 public:
  /// Fills `into` from a range of a pack, and returns whether it could.
  using Read = std::function<bool(const ReadRange& range, MutableByteSpan into)>;

  /// Reads what it has room for of the bases of these chains, and forgets the earlier ones.
  void read(std::span<const Location* const> chains, const Read& read_range);

  /// The stored bytes of each base of the chain with this number. Null for those that it lacks.
  std::span<const std::byte* const> bases_of(std::size_t chain) const {
    return slice(std::span(bytes_), chains_[chain]);
  }

 private:
  /// Enough for the chains of a task if each save changes a hundredth of the elements.
  static constexpr std::size_t kCapacity = 5 * kChunkSize;

  AlignedBuffer memory_{kCapacity};
  std::vector<const std::byte*> bytes_;
  std::vector<IndexRange> chains_;  // Of `bytes_`.
};

}  // namespace tensorcas
