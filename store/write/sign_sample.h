#pragma once

// Floats that have nothing to do with their base differ from it in half of their signs. A sample of
// the signs shows that in far less time than encoding a delta would.

#include "store/read/pack_reader.h"
#include "store/write/object_encoder.h"

namespace tensorcas {

/// `base` is as long as the object.
bool is_unrelated(const PlainObject& object, const ConstBuffer& base);

/// The same for a base that has not been read, which spares decoding it. It is false unless the
/// base's signs are stored as they are. They are not checked, since damage can only cost a delta.
bool is_unrelated_to_stored(const PlainObject& object, const Copy& base, PackReader& reader);

}  // namespace tensorcas
