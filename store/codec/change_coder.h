#pragma once

// These classes write and read the codec "changes", which says which elements of a chunk differ
// from those of its base, and by how much. docs/format.md describes it, and kernels/reference has a
// plain version.

#include <optional>
#include <vector>

#include "kernels/cpu/changes.h"
#include "store/codec/plane_coder.h"

namespace tensorcas {

/// One for each thread.
class ChangeEncoder {
 public:
  explicit ChangeEncoder(PlaneEncoder& plane) : plane_(plane) {}

  /// `base` is as long as `bytes`, and `out` has room for three chunks. Returns the end of what it
  /// wrote.
  std::byte* encode(ByteSpan bytes, ByteSpan base, kernels::ElementLayout layout, std::byte* out);

 private:
  static constexpr std::size_t kRoom = kChunkSize + kernels::kPackedSlack;

  PlaneEncoder& plane_;
  FlagEncoder flag_encoder_;
  FlagBuffer changed_;
  std::array<FlagBuffer, kernels::kMostClasses> classes_;
  AlignedBuffer now_{kRoom};
  AlignedBuffer before_{kRoom};
  AlignedBuffer symbols_{kRoom};
  AlignedBuffer fields_{kRoom};
};

struct ChangedElements {
  std::size_t width = 0;
  std::vector<std::uint32_t> positions{};
};

/// A sparse delta lists the elements that it changes, and reading that list is much quicker than
/// comparing the chunk with its base. This is for a delta of a chunk of `size` bytes, which the
/// decoder has accepted. No other bytes differ from the base's. Gives nothing if it has no list.
std::optional<ChangedElements> changed_elements(ByteSpan encoded, std::size_t size);

/// One for each thread.
class ChangeDecoder {
 public:
  explicit ChangeDecoder(PlaneDecoder& plane) : plane_(plane) {}

  /// Turns the base's `bytes` into the chunk's. If it throws CorruptError, they may be anything.
  void apply(ByteSpan encoded, MutableByteSpan bytes);

 private:
  class Steps;

  /// The chunk is changed in blocks of this size, which stay in the first-level cache meanwhile.
  static constexpr std::size_t kBlockSize = std::size_t{8} << 10;

  void apply_listed(Steps& steps, std::size_t changed, std::byte* elements);
  void apply_flagged(Steps& steps, std::span<const kernels::ClassFlags> classes, std::size_t count,
                     std::byte* elements);
  std::uint32_t* positions() const { return reinterpret_cast<std::uint32_t*>(positions_.data()); }

  PlaneDecoder& plane_;
  std::array<FlagBuffer, kernels::kMostClasses> classes_;
  AlignedBuffer positions_{kChunkSize};
  AlignedBuffer packed_{kBlockSize + kernels::kPackedSlack};
  AlignedBuffer symbols_{kChunkSize};
  AlignedBuffer fields_{kChunkSize + kernels::kFieldSlack};
};

}  // namespace tensorcas
