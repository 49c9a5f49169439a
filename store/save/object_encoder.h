#pragma once

#include "store/format/pack.h"

namespace tensorcas {

/// Smaller chunks are always stored whole.
inline constexpr std::size_t kSmallestDelta = 2048;

/// The chunk that was in the same place in the parent snapshot.
struct ParentChunk {
  Address address;
  Source source;

  /// What its children are encoded against: itself if it is whole, or else its own base. So there
  /// are no chains, and a load decodes at most two chunks for each.
  const Address& base_address() const { return source.base ? *source.copy.slot.base() : address; }
  const Copy& base_copy() const { return source.base ? *source.base : source.copy; }
};

struct EncodedObject {
  PackEntry entry;  ///< Without its offset.
  ByteSpan bytes;   ///< Valid until the encoder's next call.
};

/// Chooses how an object is stored. One for each thread.
class ObjectEncoder {
 public:
  static EncodedObject raw(const Address& address, Form form, ByteSpan bytes);
  EncodedObject whole(const Address& address, Form form, ByteSpan bytes, Elements elements);

  /// A delta, or a whole copy that starts a new run. It has no lineage if the two chunks have too
  /// little in common. `base` holds the bytes of parent.base_address().
  EncodedObject after(const ParentChunk& parent, ByteSpan base, const Address& address,
                      ByteSpan bytes, Elements elements);

 private:
  Encoder encoder_;
};

}  // namespace tensorcas
