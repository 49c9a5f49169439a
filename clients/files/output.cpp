#include "clients/files/output.h"

#include <fcntl.h>
#include <unistd.h>

#include "tensorcas/display.h"

namespace tensorcas::files {
namespace {

void sync_folder(const fs::path& folder) {
  const int fd = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (fd < 0) return;  // It may be writable and not readable.
  const bool failed = fsync(fd) != 0 && errno != EINVAL && errno != EOPNOTSUPP;
  const int code = errno;
  close(fd);
  errno = code;
  if (failed) throw_errno("sync", folder);
}

bool is_taken(const fs::path& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

[[noreturn]] void refuse_existing(const fs::path& target) {
  throw IoError(EEXIST,
                quote(target.native()) + " exists; choose another path, or " + kHowToOverwrite);
}

}  // namespace

Output::Output(const fs::path& target, bool is_folder, bool overwrite)
    : target_(target), is_folder_(is_folder), overwrite_(overwrite) {
  std::error_code error;
  const bool is_folder_now = fs::is_directory(fs::symlink_status(target_, error));
  if (is_taken(target_) && is_folder_now != is_folder) {
    throw IoError(is_folder ? ENOTDIR : EISDIR,
                  quote(target_.native()) + (is_folder ? " is not a folder" : " is a folder") +
                      "; name the " + (is_folder ? "folder" : "file") + " to write");
  }
  if (is_taken(target_) && !overwrite && !(is_folder && fs::is_empty(target_, error)))
    refuse_existing(target_);

  fs::create_directories(target_.parent_path(), error);
  std::string pattern = target_.parent_path() / ".tensorcas-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw_errno("write into", target_.parent_path());
  workshop_ = pattern;
}

Output::~Output() {
  std::error_code ignored;
  fs::remove_all(workshop_, ignored);
}

void Output::publish() {
  const fs::path built = draft();
  if (is_folder_) {
    sync_folder(built);
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(built)) {
      if (entry.is_directory()) sync_folder(entry);
    }
  }
  const auto rename_with = [&](unsigned flags) {
    return renameat2(AT_FDCWD, built.c_str(), AT_FDCWD, target_.c_str(), flags) == 0;
  };
  // A plain rename replaces a file or an empty folder. Some file systems know no other kind.
  bool moved = rename_with(is_folder_ || overwrite_ ? 0 : RENAME_NOREPLACE);
  if (!moved && errno == EINVAL && !is_taken(target_)) moved = rename_with(0);
  if (!moved && (errno == EEXIST || errno == ENOTEMPTY)) {
    if (!overwrite_) refuse_existing(target_);
    moved = rename_with(RENAME_EXCHANGE);  // The old folder then goes with the workshop.
    if (!moved && errno == EINVAL) {       // As on NFS.
      const fs::path aside = workshop_.native() + "-old";
      moved = rename(target_.c_str(), aside.c_str()) == 0 && rename_with(0);
      const int code = errno;
      rename(aside.c_str(), (moved ? built : target_).c_str());
      errno = code;
    }
  }
  if (!moved) throw_errno("create or replace", target_);
  sync_folder(target_.parent_path());
}

}  // namespace tensorcas::files
