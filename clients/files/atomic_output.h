#pragma once

// Writes a file or a folder so that it appears whole or not at all. The output is built beside its
// target, and takes that name only when publish() is called. For a folder that has to stay, such as
// a mount point, it is built inside. It never deletes a file that it has no replacement for, and
// never opens one up to more users.

#include "clients/files/temp_folder.h"
#include "tensorcas/store.h"

namespace tensorcas::files {

/// The path with its folder resolved, and its own name as given, so that a link there is not
/// followed. Throws InvalidArgumentError if writing there could harm the store.
fs::path resolved_target(const std::string& path, const Store& store);

class AtomicOutput {
 public:
  /// Throws if the target exists and may not be replaced.
  AtomicOutput(const fs::path& target, bool is_folder, bool overwrite);

  /// Where to build it. Nothing is there yet.
  fs::path temp_path() const { return temp_.output(); }
  /// The files must have been synced. A folder is merged into a target that is not empty.
  void publish();

 private:
  fs::path target_;
  bool is_folder_;
  bool overwrite_;
  TempFolder temp_;
};

}  // namespace tensorcas::files
