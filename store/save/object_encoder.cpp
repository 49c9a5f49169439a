#include "store/save/object_encoder.h"

#include <limits>

namespace tensorcas {
namespace {

EncodedObject described(const Address& address, Form form, ByteSpan bytes, Encoded encoded) {
  return {{address,
           {.checksum = object_checksum(address, bytes),
            .stored_size = static_cast<std::uint32_t>(encoded.bytes.size()),
            .size = static_cast<std::uint32_t>(bytes.size()),
            .form = form,
            .codec = encoded.codec}},
          encoded.bytes};
}

/// A child's lineage, with the run as it stands before the child.
Lineage inherit(const ParentChunk& parent, Elements elements) {
  const Slot& slot = parent.source.copy.slot;
  Lineage lineage = slot.lineage.value_or(Lineage{.family = parent.address.first_word()});
  if (slot.base() == nullptr) {
    lineage.base = parent.address;
    lineage.run_bytes = slot.stored_size;
    lineage.run_length = 1;
  }
  lineage.elements = elements;
  ++lineage.generation;
  return lineage;
}

}  // namespace

EncodedObject ObjectEncoder::raw(const Address& address, Form form, ByteSpan bytes) {
  return described(address, form, bytes, {Codec::kRaw, bytes});
}

EncodedObject ObjectEncoder::whole(const Address& address, Form form, ByteSpan bytes,
                                   Elements elements) {
  return described(address, form, bytes, encoder_.encode(bytes, elements));
}

EncodedObject ObjectEncoder::after(const ParentChunk& parent, ByteSpan base, const Address& address,
                                   ByteSpan bytes, Elements elements) {
  const Encoded delta = encoder_.encode_delta(bytes, base, elements);
  const std::uint64_t cost = delta.bytes.size() + sizeof(Lineage);
  // The base's ratio stands for this chunk's, which spares encoding it twice.
  const std::uint64_t whole_cost =
      parent.base_copy().slot.stored_size * bytes.size() / std::max<std::size_t>(base.size(), 1);
  if (cost > whole_cost - whole_cost / 16) return whole(address, Form::kChunk, bytes, elements);

  // Deltas grow as their base ages. A run's average cost is lowest if it ends when one exceeds it.
  Lineage lineage = inherit(parent, elements);
  const bool extends_run = cost * lineage.run_length <= lineage.run_bytes &&
                           lineage.run_length < std::numeric_limits<std::uint16_t>::max();
  EncodedObject object = extends_run ? described(address, Form::kChunk, bytes, delta)
                                     : whole(address, Form::kChunk, bytes, elements);
  lineage.run_bytes = extends_run ? lineage.run_bytes + cost : 0;
  lineage.run_length = extends_run ? lineage.run_length + 1 : 0;
  object.entry.slot.lineage = lineage;
  return object;
}

}  // namespace tensorcas
