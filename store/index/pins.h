#pragma once

// A pin keeps a snapshot from being removed or replaced. It is a name in a namespace of its own,
// with the text and the address of the snapshot's. Every commit through an IndexedLog is checked
// here, on the very state that it applies to, so no writer can pass a pin, and no race either.

#include "store/index/indexed_log.h"

namespace tensorcas {

/// Returns the changes. Throws InvalidArgumentError if they would remove a pinned snapshot or point
/// its name elsewhere, unless they remove the pin too.
std::vector<Change> respecting_pins(std::vector<Change> changes, IndexedLog& log);

}  // namespace tensorcas
