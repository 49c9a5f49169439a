#pragma once

// The order of names is the order in which the log last set them. So a name that is to stand in the
// middle of a run is set first, and the run's later names are then set again, unchanged. This works
// out those changes.

#include <set>

#include "store/format/record.h"
#include "store/index/names.h"

namespace tensorcas {

struct PlacedRecord {
  NameRecord record;
  Name place;  ///< A name that exists now. The record takes its place, or the one just before it.
};

/// Sets the records, which come oldest place first, and keeps the order in their folders. Every
/// folder above keeps its latest checkpoint. `leaving` are names that the same commit removes.
std::vector<Change> set_in_place(NameIndex names, std::vector<PlacedRecord> records,
                                 const std::set<std::string>& leaving = {});

}  // namespace tensorcas
