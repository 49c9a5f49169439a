#pragma once

// Notices files that are written while their folder is being imported. The import scans the folder
// before and after, and compares the two. A scan reads no file, and throws nothing.

#include <map>

#include "clients/files/file.h"
#include "tensorcas/store.h"

namespace tensorcas::files {

/// It changes whenever a file is written or replaced.
struct FileVersion {
  std::uint64_t size = 0;
  ino_t inode = 0;
  time_t changed_seconds = 0;
  std::int64_t changed_nanoseconds = 0;

  friend bool operator==(const FileVersion&, const FileVersion&) = default;
};
using FileVersions = std::map<std::string, FileVersion>;

/// The regular files at any depth, by their paths. It leaves out the store's, and what it cannot
/// reach.
FileVersions scan_folder(const fs::path& folder, const Store& store);

bool is_the_store(const fs::path& path, const Store& store);

}  // namespace tensorcas::files
