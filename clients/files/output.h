#pragma once

#include "clients/files/workshop.h"

namespace tensorcas::files {

/// A file or folder that is built beside its target, and takes that name only when it is whole.
/// It never deletes a file that it has no replacement for, and never opens one up to more users.
class Output {
 public:
  /// Throws if the target exists and may not be replaced.
  Output(const fs::path& target, bool is_folder, bool overwrite);

  /// Where to build it. Nothing is there yet.
  fs::path draft() const { return workshop_.draft(); }
  /// The files must have been synced. A folder is merged into a target that is not empty.
  void publish();

 private:
  fs::path target_;
  bool is_folder_;
  bool overwrite_;
  Workshop workshop_;
};

}  // namespace tensorcas::files
