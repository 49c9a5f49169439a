#include "support/posix.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <system_error>

#include "support/text.h"
#include "tensorcas/error.h"

namespace tensorcas {
namespace {

const char* advice(int code) {
  switch (code) {
    case ENOSPC:
    case EDQUOT:
      return "; free some space and try again";
    case EACCES:
    case EPERM:
    case EROFS:
      return "; check the folder's permissions and how it is mounted";
    case EMFILE:
      return "; close some files or raise ulimit -n";
    default:
      return "";
  }
}

void advise(MutableByteSpan memory, int advice) {
  static const auto page_size = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  const std::uintptr_t skew = reinterpret_cast<std::uintptr_t>(memory.data()) % page_size;
  madvise(memory.data() - skew, memory.size() + skew, advice);
}

}  // namespace

FileDescriptor::FileDescriptor(int folder, const char* path, int flags, mode_t mode)
    : file_(std::make_unique<File>()) {
  const auto delay = delay_fork();
  file_->fd = openat(folder, path, flags | O_CLOEXEC, mode);
}

FileDescriptor::FileDescriptor(const char* path, int flags, mode_t mode)
    : FileDescriptor(AT_FDCWD, path, flags, mode) {}

bool FileDescriptor::close() {
  const auto delay = delay_fork();
  return !file_ || file_->close();
}

FileDescriptor::File::~File() {
  const auto delay = delay_fork();
  close();
}

bool FileDescriptor::File::close() { return fd < 0 || ::close(std::exchange(fd, -1)) == 0; }

void throw_errno(const char* action, const std::string& path) {
  const int code = errno;
  throw IoError(code, fmt::format("cannot {} {}: {}{}", action, quote(path),
                                  std::generic_category().message(code), advice(code)));
}

RandomId random_id() {
  RandomId id;
  if (getentropy(id.data(), id.size()) != 0) throw_errno("read", "the kernel's random numbers");
  return id;
}

std::uint64_t random_word() { return std::bit_cast<std::array<std::uint64_t, 2>>(random_id())[0]; }

void advise_huge_pages(MutableByteSpan memory) {
  if (memory.size() >= kHugePageSize) advise(memory, MADV_HUGEPAGE);
}

void prefault(MutableByteSpan memory) {
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, from Linux 5.14.
  constexpr std::size_t kWorthASystemCall = std::size_t{32} << 10;
  if (memory.size() >= kWorthASystemCall) advise(memory, kPopulateWrite);
}

}  // namespace tensorcas
