#include "clients/files/folder_scan.h"

namespace tensorcas::files {

FileVersions scan_folder(const fs::path& folder, const Store& store) {
  FileVersions files;
  std::error_code error;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied,
                                         error);
  for (; !error && entry != fs::end(entry); entry.increment(error)) {
    struct stat status {};
    if (stat(entry->path().c_str(), &status) != 0) continue;
    if (S_ISDIR(status.st_mode) && is_the_store(*entry, store)) entry.disable_recursion_pending();
    if (!S_ISREG(status.st_mode)) continue;
    files[entry->path()] = {static_cast<std::uint64_t>(status.st_size), status.st_ino,
                            status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
  }
  return files;
}

bool is_the_store(const fs::path& path, const Store& store) {
  std::error_code error;
  return fs::equivalent(path, store.location(), error);
}

}  // namespace tensorcas::files
