#pragma once

// Which of a ledger's copies can be read. No copy is read twice to tell, and threads may ask at
// once.

#include "store/ledger.h"
#include "store/load/pack_reader.h"

namespace tensorcas {

/// Which copies may pass for sound without being read. One in a suspect pack never does.
enum class Trust { kNone, kOnlyCopies, kAll };

/// The first of the object's copies that is sound and, if it is a delta, has a sound base.
const Ledger::Object* sound_copy(const Ledger& ledger, const Address& address, Trust trust,
                                 PackReader& reader);
/// The same among whole copies.
const Ledger::Object* sound_base(const Ledger& ledger, const Address& address, Trust trust,
                                 PackReader& reader);

/// Reads the copy, recomputes its address, and records its health. That of a delta without a sound
/// base stays unknown. Returns whether it is sound.
bool examine(const Ledger& ledger, const Ledger::Object& copy, PackReader& reader);

}  // namespace tensorcas
