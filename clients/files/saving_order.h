#pragma once

#include <span>

#include "clients/files/file.h"

namespace tensorcas::files {

/// Sorts a folder's entries as a run would have saved them, so that each checkpoint follows the one
/// that it resembles, and the latest comes last. Numbers in names decide, since copying resets
/// times. A name without one, such as "last.ckpt", goes before or after its kind, by its time.
void sort_in_saving_order(std::span<fs::directory_entry> entries);

}  // namespace tensorcas::files
