#pragma once

// Which of a log's copies can be read. No copy is read twice to tell, and threads may ask at
// once.

#include "store/log/replayed_log.h"
#include "store/read/pack_reader.h"

namespace tensorcas {

/// Which copies may pass for sound without being read. One in a suspect pack never does.
enum class Trust { kNone, kOnlyCopies, kAll };

/// The first of the object's copies below that depth that is sound and, if it is a delta, has a
/// sound chain of bases. Below depth 1 there are only whole copies.
const StoredCopy* find_sound_copy(const ReplayedLog& log, const Address& address, Trust trust,
                                  PackReader& reader, int below_depth = kMostDepth + 1);
/// The location of a delta's base, every link of which has been read.
std::optional<Location> find_sound_base(const ReplayedLog& log, const Slot& delta,
                                        PackReader& reader);

/// Every copy of the object, and of all that any of those rests on, whether sound or not.
std::vector<const StoredCopy*> copies_with_bases(const ReplayedLog& log, const Address& address);

/// Reads the copy, recomputes its address, and records its health. That of a delta without a sound
/// base stays unknown. Returns whether it is sound.
bool verify_copy(const ReplayedLog& log, const StoredCopy& copy, PackReader& reader);

}  // namespace tensorcas
