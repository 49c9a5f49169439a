#pragma once

// These are thin wrappers around the system calls that the store needs: files that are safe across
// fork(), errors with advice, and random numbers.

#include <sys/types.h>

#include <array>
#include <memory>
#include <string>
#include <utility>

#include "support/fork.h"
#include "tensorcas/buffer.h"
#include "tensorcas/error.h"

namespace tensorcas {

/// An open file. It is closed on exec, and in a forked child.
class FileDescriptor {
 public:
  FileDescriptor() = default;
  /// As openat(): on failure the result is false and errno says why.
  FileDescriptor(int folder, const char* path, int flags, mode_t mode = 0);
  FileDescriptor(const char* path, int flags, mode_t mode = 0);

  int get() const { return file_ ? file_->fd : -1; }
  explicit operator bool() const { return get() >= 0; }
  /// For a file that was written: a network file system may send it only now. On failure errno says
  /// why, and the file is closed all the same.
  [[nodiscard]] bool close();

 private:
  struct File {
    int fd = -1;
    AtFork in_child{AtFork::When::kInChild, [this] { close(); }};

    ~File();
    bool close();
  };

  std::unique_ptr<File> file_;
};

/// Throws the IoError for the current errno: "cannot <action> <path>: ...", with advice.
[[noreturn]] void throw_errno(const char* action, const std::string& path);

using RandomId = std::array<std::byte, 16>;

/// From the kernel, so that forked or identically seeded processes never agree.
RandomId random_id();
std::uint64_t random_word();

/// That of x86-64, and of ARM with pages of 4 KiB.
inline constexpr std::uint64_t kHugePageSize = std::uint64_t{2} << 20;

/// Asks for huge pages in memory that has not been touched yet. Only a hint.
void advise_huge_pages(MutableByteSpan memory);
/// Faults pages in with one system call rather than one trap each. Only a hint.
void prefault(MutableByteSpan memory);

}  // namespace tensorcas
