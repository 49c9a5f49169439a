#pragma once

// These classes write and read flags as they are stored: as a bit array, or as a list of some of
// their positions.

#include <optional>

#include "kernels/codec_spec.h"
#include "kernels/cpu/flags.h"
#include "support/aligned_buffer.h"
#include "support/wire.h"
#include "tensorcas/address.h"

namespace tensorcas {

/// Room for a flag for each byte of a chunk.
class FlagBuffer {
 public:
  std::uint64_t* words() const { return reinterpret_cast<std::uint64_t*>(memory_.data()); }
  std::byte* bytes() const { return memory_.data(); }

 private:
  AlignedBuffer memory_{kChunkSize / 8 + kernels::kPackedSlack};
};

/// Writes a number or a tag, and returns its end.
template <Packed T>
std::byte* put_value(T value, std::byte* out) {
  std::memcpy(out, &value, sizeof value);
  return out + sizeof value;
}

/// One for each thread.
class FlagEncoder {
 public:
  /// Returns the end of what it wrote. It may touch kPackedSlack more bytes.
  std::byte* encode(const std::uint64_t* flags, std::size_t count, std::byte* out);

 private:
  FlagBuffer listed_;
  FlagBuffer high_;
};

/// Its functions throw CorruptError if the flags are malformed.
class StoredFlags {
 public:
  StoredFlags(WireReader& in, std::size_t count);

  std::size_t count() const { return count_; }
  void decode(std::uint64_t* flags) const;

  /// How many are set, if they are stored as a list of those.
  std::optional<std::size_t> listed_ones() const;
  /// For flags that are stored that way.
  void decode_positions(std::uint32_t* positions) const;

 private:
  std::size_t count_;
  kernels::FlagCoder coder_;
  ByteSpan array_;
  kernels::FlagList list_;
};

}  // namespace tensorcas
