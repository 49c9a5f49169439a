#pragma once

// The codec "changes": which elements of a chunk differ from those of its base, and by how much.
// docs/format.md describes it, and kernels/reference has a plain version.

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

/// One for each thread.
class ChangeDecoder {
 public:
  explicit ChangeDecoder(PlaneDecoder& plane) : plane_(plane) {}

  /// Turns the base's `bytes` into the chunk's. If it throws CorruptError, they are as they were.
  void apply(ByteSpan encoded, MutableByteSpan bytes);

 private:
  /// Packs the base's elements that are to change. Returns whether it knows them by their
  /// positions, and not by flags.
  bool find_changed(WireReader& in, const kernels::ChangeModel& model, ByteSpan base,
                    std::size_t classes, std::size_t changed);
  std::uint32_t* positions() const { return reinterpret_cast<std::uint32_t*>(positions_.data()); }

  PlaneDecoder& plane_;
  FlagBuffer changed_;
  std::array<FlagBuffer, kernels::kMostClasses> classes_;
  AlignedBuffer positions_{kChunkSize};
  AlignedBuffer packed_{kChunkSize + kernels::kPackedSlack};
  AlignedBuffer symbols_{kChunkSize};
  AlignedBuffer fields_{kChunkSize + kernels::kFieldSlack};
};

}  // namespace tensorcas
