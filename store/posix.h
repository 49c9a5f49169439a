#pragma once

#include <array>
#include <string>
#include <utility>

#include "tensorcas/buffer.h"

namespace tensorcas {

class FileDescriptor {
 public:
  explicit FileDescriptor(int fd = -1) : fd_(fd) {}
  FileDescriptor(FileDescriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~FileDescriptor();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_;
};

/// Throws the IoError for the current errno: "cannot <action> <path>: ...".
[[noreturn]] void throw_errno(const char* action, const std::string& path);

using RandomId = std::array<std::byte, 16>;

/// From the kernel, so that forked or identically seeded processes never agree.
RandomId random_id();

/// Asks for huge pages in memory that has not been touched yet. Only a hint.
void advise_huge_pages(MutableByteSpan memory);
/// Faults pages in with one system call rather than one trap each. Only a hint.
void prefault(MutableByteSpan memory);

}  // namespace tensorcas
