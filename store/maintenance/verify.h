#pragma once

// Which of a log's copies can be read. No copy is read twice to tell, and threads may ask at
// once.

#include "store/log/replayed_log.h"
#include "store/read/pack_reader.h"

namespace tensorcas {

/// Which copies may pass for sound without being read. One in a suspect pack never does.
enum class Trust { kNone, kOnlyCopies, kAll };

/// The first of the object's copies that is sound and, if it is a delta, has a sound base.
const StoredCopy* find_sound_copy(const ReplayedLog& log, const Address& address, Trust trust,
                                  PackReader& reader);
/// The same among whole copies.
const StoredCopy* find_sound_base(const ReplayedLog& log, const Address& address, Trust trust,
                                  PackReader& reader);

/// Reads the copy, recomputes its address, and records its health. That of a delta without a sound
/// base stays unknown. Returns whether it is sound.
bool verify_copy(const ReplayedLog& log, const StoredCopy& copy, PackReader& reader);

}  // namespace tensorcas
