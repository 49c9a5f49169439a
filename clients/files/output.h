#pragma once

#include "clients/files/file.h"

namespace tensorcas::files {

/// A file or folder that is built beside its target, and takes that name only when it is whole.
class Output {
 public:
  /// Throws if the target exists and may not be replaced.
  Output(const fs::path& target, bool is_folder, bool overwrite);
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output();

  /// Where to build it. Nothing is there yet.
  fs::path draft() const { return workshop_ / "new"; }
  /// The files must have been synced.
  void publish();

 private:
  fs::path target_;
  bool is_folder_;
  bool overwrite_;
  fs::path workshop_;
};

}  // namespace tensorcas::files
