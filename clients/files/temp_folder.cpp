// The owner of a temporary folder holds a lock on a file in it, and writes the id of its kernel
// there. Locks may not reach other machines, so a folder of another kernel counts as abandoned only
// by its age.
#include "clients/files/temp_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <ctime>
#include <fstream>
#include <tuple>

#include "tensorcas/display.h"

namespace tensorcas::files {
namespace {

constexpr std::string_view kTempPattern = ".tensorcas-XXXXXX";
constexpr const char* kLockName = "lock";
constexpr const char* kOutputName = "new";
constexpr const char* kReplacedName = "old";

std::string first_word_of(const fs::path& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

std::string kernel_id() { return first_word_of("/proc/sys/kernel/random/boot_id"); }

/// Anything that differs from what this user's exports make is someone's own, whatever its name.
bool is_own_temp_folder(const fs::path& path) {
  const std::string name = path.filename();
  struct stat status {};
  if (name.size() != kTempPattern.size() ||
      !name.starts_with(kTempPattern.substr(0, kTempPattern.find('X'))) ||
      lstat(path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid()) {
    return false;
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    const fs::path part = entry.path().filename();
    const bool is_lock = part == kLockName && entry.is_regular_file();
    if (!is_lock && part != kOutputName && part != kReplacedName) return false;
  }
  return true;
}

bool has_been_idle_for_a_day(const fs::path& folder) {
  const std::time_t yesterday = std::time(nullptr) - 24 * 60 * 60;
  const auto is_idle = [&](const fs::path& path) {
    struct stat status {};
    return lstat(path.c_str(), &status) == 0 && status.st_mtime < yesterday;
  };
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (!is_idle(entry)) return false;
  }
  return is_idle(folder);
}

bool is_abandoned(const fs::path& folder) {
  const std::string owner = first_word_of(folder / kLockName);
  if (!owner.empty()) {
    const FileDescriptor lock((folder / kLockName).c_str(), O_RDWR | O_NOFOLLOW);
    const bool is_free = lock && flock(lock.get(), LOCK_SH | LOCK_NB) == 0;
    if (!is_free || owner == kernel_id()) return is_free;
  }
  return has_been_idle_for_a_day(folder);
}

void remove_abandoned_folders(const fs::path& parent) {
  std::error_code error;
  for (fs::directory_iterator entry(parent, error); !error && entry != fs::end(entry);
       entry.increment(error)) {
    try {
      if (!is_own_temp_folder(*entry) || !is_abandoned(*entry)) continue;
      // The lock goes first, so that an owner that was only asleep sees the loss.
      fs::remove(entry->path() / kLockName);
      fs::remove_all(*entry);
    } catch (const fs::filesystem_error&) {
      continue;  // Its owner, or another export, is removing it too.
    }
  }
}

}  // namespace

bool holds_files(const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::end(entry);
       entry.increment(error)) {
    try {
      if (!is_own_temp_folder(*entry)) return true;
    } catch (const fs::filesystem_error&) {
      continue;  // It is being removed.
    }
  }
  return error && error != std::errc::no_such_file_or_directory;
}

TempFolder::TempFolder(const fs::path& parent) {
  remove_abandoned_folders(parent);
  const std::string owner = kernel_id();
  std::string pattern = parent / kTempPattern;
  if (mkdtemp(pattern.data()) == nullptr) throw_errno("write into", parent);
  folder_ = pattern;
  lock_ = FileDescriptor((folder_ / kLockName).c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
  if (!lock_) {
    const int code = errno;
    rmdir(folder_.c_str());
    errno = code;
    throw_errno("write into", parent);
  }
  // Where either call fails the file stays empty, and only its age counts.
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) == 0)
    std::ignore = write(lock_.get(), owner.data(), owner.size());
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  fs::remove_all(output(), ignored);
  fs::remove_all(replaced(), ignored);
  lock_ = {};  // NFS cannot remove a folder that holds an open file.
  fs::remove_all(folder_, ignored);
}

fs::path TempFolder::output() const { return folder_ / kOutputName; }
fs::path TempFolder::replaced() const { return folder_ / kReplacedName; }

void TempFolder::check_intact() const {
  if (is_taken(folder_ / kLockName)) return;
  throw IoError(ENOENT, quote(folder_.native()) + " was removed while it was in use; export again");
}

}  // namespace tensorcas::files
