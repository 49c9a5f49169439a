#pragma once

// The user's own files, as import and export read and write them, and their permissions. A failure
// of the operating system throws an IoError that names the path.

#include <sys/stat.h>

#include <memory>
#include <optional>
#include <tuple>

#include "support/bytes.h"
#include "support/file_system.h"
#include "support/posix.h"

namespace tensorcas::files {

namespace fs = std::filesystem;

inline constexpr const char* kHowToOverwrite = "use --overwrite (overwrite=True)";

/// The permission bits of the group and of others. An owner's are never withheld.
inline constexpr mode_t kAnyAccess = S_IRWXG | S_IRWXO;

/// What the group and others may do with a file or folder, or with the one that a link leads to.
mode_t access_to(const fs::path& path);

/// All access for those who may enter a folder with this access, and none for the rest.
inline mode_t reaching_into(mode_t access) {
  return ((access & S_IXGRP) != 0 ? S_IRWXG : 0) | ((access & S_IXOTH) != 0 ? S_IRWXO : 0);
}

/// Whether anything is there, even a link that leads nowhere.
bool is_taken(const fs::path& path);

/// A file's size, inode, and times of modification and of change. They differ after any write.
using FileVersion = std::tuple<std::uint64_t, ino_t, std::int64_t, std::int64_t>;
/// Nothing unless the path leads to a regular file.
std::optional<FileVersion> version_at(const fs::path& path);

/// An open regular file. Reading and writing at offsets is thread-safe.
class File {
 public:
  static File open(const fs::path& path);
  /// It must not exist. The umask applies to `access`.
  static File create(const fs::path& path, bool executable = false, mode_t access = kAnyAccess);
  /// Has no name, and goes when it is closed.
  static File temporary();

  /// A range of it, which reads like a file of this name. Throws CutOff if it ends first.
  File part(const fs::path& name, std::uint64_t offset, std::uint64_t size) const;
  bool is_part() const { return start_.has_value(); }

  const fs::path& path() const { return path_; }
  /// As they were when it was opened.
  std::uint64_t size() const { return opened_.st_size; }
  std::int64_t modified_ns() const;
  bool is_executable() const { return (opened_.st_mode & S_IXUSR) != 0; }
  mode_t access() const { return opened_.st_mode & kAnyAccess; }
  /// Whether it has been written to, or its path has come to mean another file.
  bool has_changed() const;

  /// Throws FormatError if the file ends first.
  void read(std::uint64_t offset, MutableByteSpan into) const;
  Bytes read(std::uint64_t offset, std::uint64_t size) const;

  void write(std::uint64_t offset, ByteSpan bytes) const;
  void set_modified(std::int64_t unix_ns) const;
  /// Makes what was written durable, and throws any error that closing the file would report.
  void sync() const;

 private:
  File(fs::path path, int flags, mode_t mode, const char* action);
  /// Against the size that it has now, since a temporary file grows.
  void check_range(std::uint64_t offset, std::uint64_t size) const;

  fs::path path_;
  std::shared_ptr<const FileDescriptor> fd_;
  std::optional<std::uint64_t> start_;  ///< Of a part, within the whole.
  struct stat opened_ {};
};

/// Little-endian, of at most 8 bytes. Throws FormatError if they are not all there.
std::uint64_t number_at(ByteSpan bytes, std::uint64_t offset, std::size_t width);

class CutOff : public FormatError {
 public:
  CutOff() : FormatError("it is cut off; download or copy it again") {}
};

}  // namespace tensorcas::files
