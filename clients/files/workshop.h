#pragma once

#include "clients/files/file.h"

namespace tensorcas::files {

/// A hidden, private folder in which an export is built. It goes with this object. One that a
/// killed process left is removed by the next that is made in the same place.
class Workshop {
 public:
  explicit Workshop(const fs::path& parent);
  Workshop(const Workshop&) = delete;
  Workshop& operator=(const Workshop&) = delete;
  ~Workshop();

  /// Places for what is built, and for the files that it replaces. Neither exists at first.
  fs::path draft() const;
  fs::path replaced() const;

  /// Throws if someone has removed the folder, so that the draft may lack files.
  void check_intact() const;

 private:
  fs::path folder_;
  FileDescriptor lock_;
};

}  // namespace tensorcas::files
