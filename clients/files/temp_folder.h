#pragma once

// A hidden folder that only its owner can enter, in which an export is built. It is removed with
// this object. If a killed process leaves one behind, the next that is made in the same place
// removes it.

#include "clients/files/file.h"

namespace tensorcas::files {

/// False if the folder is missing, or has nothing in it but this user's temporary folders.
bool holds_files(const fs::path& folder);

class TempFolder {
 public:
  explicit TempFolder(const fs::path& parent);
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  /// Places for what is built, and for the files that it replaces. Neither exists at first.
  fs::path output() const;
  fs::path replaced() const;

  /// Throws if someone has removed the folder, so that the output may lack files.
  void check_intact() const;

 private:
  fs::path folder_;
  FileDescriptor lock_;
};

}  // namespace tensorcas::files
