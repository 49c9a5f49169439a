#pragma once

// These are the options and results of the methods of Store that organise snapshots: copy, rename,
// pin and their like. None of those reads or writes the bytes of a tensor.
//
// Each takes the name of a snapshot, of a checkpoint's folder, or of a whole run. The name of an
// imported folder stands for all that the import made.

#include <string>
#include <vector>

#include "tensorcas/runs.h"
#include "tensorcas/snapshot.h"

namespace tensorcas {

class Store;

struct CopyOptions {
  /// Replace the checkpoints that have the new names already. Otherwise those are an error.
  bool overwrite = false;
};

/// A snapshot that is to be made of some of another's tensors.
struct Extract {
  NameRecord source{};
  Bytes structure{};
  std::vector<Entry> entries{};
  std::vector<StoredTensor> tensors{};  ///< One for each entry. The source must hold its storage.
};

/// One snapshot, or a folder of snapshots that belong together.
struct CheckpointInfo {
  RunPlace place{};                     ///< Its step is the one in the meta, if there is one.
  std::vector<NameRecord> snapshots{};  ///< Newest first.
};

/// Copies the parts of a snapshot that these keys name, as a load with them would return them. Each
/// key is a path, or a glob such as "model/layers.3.*". Returns the name of the copy, in a list.
std::vector<std::string> copy_parts(const Store& store, const std::string& source,
                                    const std::string& target, std::span<const KeyPath> keys,
                                    const CopyOptions& options = {});

}  // namespace tensorcas
