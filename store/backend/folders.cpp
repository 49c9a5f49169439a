#include "store/backend/folders.h"

#include <fcntl.h>
#include <mntent.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>

#include "support/posix.h"
#include "support/text.h"
#include "tensorcas/error.h"

namespace tensorcas {

namespace fs = std::filesystem;

void make_folder(const fs::path& folder) {
  int result = mkdir(folder.c_str(), 0777);
  if (result != 0 && errno == ENOENT && folder.has_relative_path()) {
    make_folder(folder.parent_path());
    sync_folder(folder.parent_path().parent_path());
    result = mkdir(folder.c_str(), 0777);
  }
  if (result != 0 && errno != EEXIST) throw_errno("create the folder", folder);
}

void share_like(const fs::path& root, int fd) {
  struct stat store {};
  struct stat file {};
  if (stat(root.c_str(), &store) != 0 || (store.st_mode & (S_IWGRP | S_IWOTH)) == 0 ||
      fstat(fd, &file) != 0) {
    return;
  }
  const mode_t rights = S_ISDIR(file.st_mode) ? S_IRWXO : S_IROTH;
  mode_t mode = file.st_mode | ((store.st_mode & S_IWOTH) != 0 ? rights | rights << 3 : 0);
  if ((store.st_mode & S_IWGRP) != 0 &&
      (file.st_gid == store.st_gid || fchown(fd, -1, store.st_gid) == 0)) {
    mode |= rights << 3;
  }
  if (S_ISDIR(file.st_mode)) mode |= store.st_mode & S_ISVTX;
  if (mode != file.st_mode) fchmod(fd, mode & ALLPERMS);
}

void inherit_sticky_bit(const fs::path& folder) {
  if (!is_sticky(folder.parent_path())) return;
  struct stat status {};
  const FileDescriptor fd(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  if (fd && fstat(fd.get(), &status) == 0 && (status.st_mode & S_ISVTX) == 0) {
    fchmod(fd.get(), (status.st_mode & ALLPERMS) | S_ISVTX);
  }
}

void refuse_link(const fs::path& folder) {
  std::error_code error;
  if (!fs::is_symlink(folder, error)) return;
  throw IoError(ELOOP, quote(folder.native()) +
                           " is a link, which a store never writes through; put the folder itself "
                           "there, or mount it there");
}

fs::path unpublished_name(const fs::path& path) {
  return path.parent_path() /
         (std::string(kUnpublished) + to_hex(random_id()) + "-" + path.filename().string());
}

void make_subfolder(const fs::path& folder) {
  const fs::path hidden = unpublished_name(folder);
  if (mkdir(hidden.c_str(), 0777) != 0) throw_errno("create the folder", folder);
  share_like(folder.parent_path(), FileDescriptor(hidden.c_str(), O_RDONLY | O_NOFOLLOW).get());
  if (renameat2(AT_FDCWD, hidden.c_str(), AT_FDCWD, folder.c_str(), RENAME_NOREPLACE) == 0) return;
  rmdir(hidden.c_str());
  if (mkdir(folder.c_str(), 0777) == 0) {  // The file system has no such rename.
    share_like(folder.parent_path(), FileDescriptor(folder.c_str(), O_RDONLY | O_NOFOLLOW).get());
  } else if (errno != EEXIST) {
    throw_errno("create the folder", folder);
  }
}

bool is_sticky(const fs::path& folder) {
  struct stat status {};
  return stat(folder.c_str(), &status) == 0 && (status.st_mode & S_ISVTX) != 0;
}

bool refresh_times(const fs::path& file) {
  constexpr std::time_t kDay = std::time_t{24} * 60 * 60;
  struct stat status {};
  if (lstat(file.c_str(), &status) != 0 || status.st_mtime > std::time(nullptr) - kDay)
    return false;
  utimensat(AT_FDCWD, file.c_str(), nullptr, AT_SYMLINK_NOFOLLOW);  // It may be another user's.
  return true;
}

DiskUsage disk_usage(const fs::path& folder) {
  const auto delay = delay_fork();
  DiskUsage usage;
  const auto count = [&](const fs::path& path) {
    struct stat status {};
    if (lstat(path.c_str(), &status) != 0) return;
    usage.bytes += std::uint64_t{512} * status.st_blocks;
    ++usage.files;
  };
  count(folder);
  std::error_code error;
  for (fs::recursive_directory_iterator
           entry(folder, fs::directory_options::skip_permission_denied, error),
       end;
       !error && entry != end; entry.increment(error)) {
    count(entry->path());
  }
  return usage;
}

bool is_on_local_disk(fs::path path) {
  constexpr std::array<std::uint32_t, 8> kLocalTypes = {
      0x0000EF53,  // ext4
      0x58465342,  // XFS
      0x9123683E,  // Btrfs
      0x01021994,  // tmpfs
      0x794C7630,  // overlayfs
      0x2FC12FC1,  // ZFS
      0xF2F52010,  // F2FS
      0xCA451A4E,  // bcachefs
  };
  struct statfs status {};
  while (statfs(path.c_str(), &status) != 0) {
    if (!path.has_relative_path()) return false;
    path = path.parent_path();
  }
  return std::count(kLocalTypes.begin(), kLocalTypes.end(),
                    static_cast<std::uint32_t>(status.f_type)) != 0;
}

std::string overwriting_mount(const fs::path& path) {
  const auto delay = delay_fork();
  const std::unique_ptr<FILE, int (*)(FILE*)> table(setmntent("/proc/self/mounts", "re"),
                                                    endmntent);
  std::string program;
  std::size_t deepest = 0;
  mntent mount{};
  std::array<char, 8192> line{};
  while (table && getmntent_r(table.get(), &mount, line.data(), line.size()) != nullptr) {
    const fs::path point = mount.mnt_dir;
    if (point.native().size() < deepest || std::ranges::mismatch(point, path).in1 != point.end()) {
      continue;
    }
    deepest = point.native().size();
    program = std::string_view(mount.mnt_type) == "fuse" ? std::string("fuse.") + mount.mnt_fsname
                                                         : mount.mnt_type;
  }
  for (const char* known : {"blobfuse", "blobfuse2", "geesefs", "goofys", "rclone", "s3fs"}) {
    if (program == std::string("fuse.") + known) return known;
  }
  return {};
}

void forget_absence(const fs::path& path) {
  // NFS checks what it remembers of a folder whenever that is opened.
  const fs::path folder = path.parent_path();
  if (!FileDescriptor(folder.c_str(), O_RDONLY | O_DIRECTORY) && path.has_relative_path()) {
    forget_absence(folder);
  }
  // FUSE looks a name up anew before creating it. A folder cannot be linked, so this never does.
  [[maybe_unused]] const int refused = link("/", path.c_str());
}

}  // namespace tensorcas
