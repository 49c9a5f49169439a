#pragma once

// The third step of a save: compressing each new object. A chunk that resembles the one in the same
// place in the parent snapshot is stored as a delta, if that pays.

#include "store/codec/batch_codec.h"
#include "store/write/delta_policy.h"

namespace tensorcas {

/// A new object, before it is encoded.
struct PlainObject {
  Address address;
  Form form;
  ByteSpan bytes;
  Elements elements{};
  std::optional<ParentChunk> parent{};
  /// One of the parent's ancestors, usually by choose_base(). Without it, the object is whole.
  std::optional<ParentChunk> base{};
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

  /// `base_of` gives the bytes of an object's base, or nothing if they cannot be
  /// read. `take` gets each result once, in any order, and its bytes are valid during that call.
  /// With `parent_of`, which does the same for its parent, a base that has become poor is given up.
  void encode(std::span<const PlainObject> objects, const FetchBase& base_of,
              const BatchCodec::Take<EncodedObject>& take, const FetchBase& parent_of = {});

 private:
  std::unique_ptr<BatchCodec> codec_ = make_cpu_codec();
};

}  // namespace tensorcas
