// Measures how two stored tensors differ, a window at a time and on several threads.
#pragma once

#include "tensorcas/diff.h"

namespace tensorcas {

/// Fills in all but the key and the layouts. Of the chunks that the two share it reads one copy,
/// for the norm, or none if `is_quick`.
void compare_tensors(Reader& reader, const StoredTensor& before, const StoredTensor& after,
                     bool is_quick, ChangedTensor& result);

std::uint64_t count_nans(Reader& reader, const StoredTensor& tensor);

/// The tensors' part of a diff, in the order of the newer snapshot. `fresh` gets the entries of
/// that one which had nothing to be compared with.
Diff compare_snapshots(Snapshot& older, Snapshot& newer, bool is_quick,
                       std::vector<std::size_t>* fresh = nullptr);

}  // namespace tensorcas
