#pragma once

#include <sys/stat.h>

#include <filesystem>

#include "clients/bytes.h"
#include "tensorcas/error.h"

namespace tensorcas::files {

namespace fs = std::filesystem;

inline constexpr const char* kHowToOverwrite = "use --overwrite (overwrite=True)";

/// An open regular file. Reading and writing at offsets is thread-safe.
class File {
 public:
  static File open(const fs::path& path);
  /// It must not exist. The umask applies.
  static File create(const fs::path& path, bool executable = false);
  /// Has no name, and goes when it is closed.
  static File temporary();

  File(File&& other) noexcept;
  File& operator=(File&&) = delete;
  ~File();

  const fs::path& path() const { return path_; }
  /// As they were when it was opened.
  std::uint64_t size() const { return opened_.st_size; }
  std::int64_t modified_ns() const;
  bool is_executable() const { return (opened_.st_mode & S_IXUSR) != 0; }
  /// Whether it has been written to, or its path has come to mean another file.
  bool has_changed() const;

  /// Throws FormatError if the file ends first.
  void read(std::uint64_t offset, MutableByteSpan into) const;
  Bytes read(std::uint64_t offset, std::uint64_t size) const;

  void write(std::uint64_t offset, ByteSpan bytes) const;
  void set_modified(std::int64_t unix_ns) const;
  void sync() const;

 private:
  File(int fd, fs::path path, const char* action);

  int fd_;
  fs::path path_;
  struct stat opened_ {};
};

/// Little-endian, of at most 8 bytes. Throws FormatError if they are not all there.
std::uint64_t number_at(ByteSpan bytes, std::uint64_t offset, std::size_t width);
void append_number(Bytes& bytes, std::uint64_t value, std::size_t width);

class CutOff : public FormatError {
 public:
  CutOff() : FormatError("it is cut off; download or copy it again") {}
};

}  // namespace tensorcas::files
