#pragma once

// The third step of a save: compressing each new object. A chunk that resembles the one in the same
// place in the parent snapshot is stored as a delta, if that pays.

#include "store/codec/batch_codec.h"
#include "store/format/pack.h"

namespace tensorcas {

/// Smaller chunks are always stored whole.
inline constexpr std::size_t kSmallestDelta = 2048;

/// The chunk that was in the same place in the parent snapshot.
struct ParentChunk {
  Address address;
  Location location;

  /// What its children are encoded against: itself if it is whole, or else its own base. So there
  /// are no chains, and a load decodes at most two chunks for each.
  const Address& base_address() const {
    return location.base ? *location.copy.slot.base() : address;
  }
  const Copy& base_copy() const { return location.base ? *location.base : location.copy; }
};

/// A new object, before it is encoded.
struct PlainObject {
  Address address;
  Form form;
  ByteSpan bytes;
  Elements elements{};
  std::optional<ParentChunk> parent{};
};

struct EncodedObject {
  /// Without its offset. It has a lineage if the object turned out to resemble its parent.
  PackEntry entry;
  ByteSpan bytes;
};

/// Each thread needs its own.
class ObjectEncoder {
 public:
  /// The object as it is, for a store that does not compress.
  static EncodedObject raw(const Address& address, Form form, ByteSpan bytes);

  /// `base_of` gives the bytes of an object's parent->base_address(), or nothing if they cannot be
  /// read. `take` gets each result once, in any order, and its bytes are valid during that call.
  void encode(std::span<const PlainObject> objects, const FetchBase& base_of,
              const BatchCodec::Take<EncodedObject>& take);

 private:
  std::unique_ptr<BatchCodec> codec_ = make_cpu_codec();
};

}  // namespace tensorcas
