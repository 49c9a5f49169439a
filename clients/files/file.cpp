#include "clients/files/file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <utility>

#include "support/text.h"

namespace tensorcas::files {
namespace {

constexpr std::int64_t kBillion = 1'000'000'000;

std::int64_t nanoseconds(const timespec& time) { return time.tv_sec * kBillion + time.tv_nsec; }

FileVersion version_in(const struct stat& status) {
  return {status.st_size, status.st_ino, nanoseconds(status.st_mtim), nanoseconds(status.st_ctim)};
}

}  // namespace

std::optional<FileVersion> version_at(const fs::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return version_in(status);
}

mode_t access_to(const fs::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) throw_errno("read the permissions of", path);
  return status.st_mode & kAnyAccess;
}

bool is_taken(const fs::path& path) {
  std::error_code error;
  return fs::exists(fs::symlink_status(path, error));
}

File File::open(const fs::path& path) {
  // O_NONBLOCK keeps a named pipe from hanging the call.
  File file(path, O_RDONLY | O_NONBLOCK, 0, "open");
  if (!S_ISREG(file.opened_.st_mode)) throw FormatError("it is not a regular file");
  return file;
}

File File::create(const fs::path& path, bool executable, mode_t access) {
  const mode_t mode = (S_IRWXU | access) & (executable ? 0777 : 0666);
  return {path, O_WRONLY | O_CREAT | O_EXCL, mode, "create"};
}

File File::temporary() {
  const char* folder = std::getenv("TMPDIR");
  const std::string name = "tensorcas-" + to_hex(random_id());
  File file(fs::path(folder != nullptr ? folder : "/var/tmp") / name, O_RDWR | O_CREAT | O_EXCL,
            S_IRUSR | S_IWUSR, "create");
  unlink(file.path_.c_str());
  return file;
}

File::File(fs::path path, int flags, mode_t mode, const char* action)
    : path_(std::move(path)), fd_(std::make_shared<FileDescriptor>(path_.c_str(), flags, mode)) {
  if (!*fd_ || fstat(fd_->get(), &opened_) != 0) throw_errno(action, path_);
}

File File::part(const fs::path& name, std::uint64_t offset, std::uint64_t size) const {
  check_range(offset, size);
  File part = *this;
  part.path_ /= name;
  part.start_ = start_.value_or(0) + offset;
  part.opened_.st_size = static_cast<off_t>(size);
  return part;
}

std::int64_t File::modified_ns() const { return nanoseconds(opened_.st_mtim); }

bool File::has_changed() const { return version_at(path_) != version_in(opened_); }

void File::read(std::uint64_t offset, MutableByteSpan into) const {
  if (start_ && (offset > size() || into.size() > size() - offset)) throw CutOff();
  offset += start_.value_or(0);
  while (!into.empty()) {
    const ssize_t count = pread(fd_->get(), into.data(), into.size(), static_cast<off_t>(offset));
    if (count == 0) throw CutOff();
    if (count < 0 && errno != EINTR) throw_errno("read", path_);
    if (count < 0) continue;
    into = into.subspan(count);
    offset += count;
  }
}

void File::check_range(std::uint64_t offset, std::uint64_t size) const {
  struct stat now = opened_;
  if (!start_ && fstat(fd_->get(), &now) != 0) throw_errno("read", path_);
  const auto end = static_cast<std::uint64_t>(now.st_size);
  if (offset > end || size > end - offset) throw CutOff();
}

Bytes File::read(std::uint64_t offset, std::uint64_t size) const {
  check_range(offset, size);
  Bytes bytes(size);
  read(offset, bytes);
  return bytes;
}

void File::write(std::uint64_t offset, ByteSpan bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(fd_->get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno != EINTR) throw_errno("write", path_);
    if (count < 0) continue;
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void File::set_modified(std::int64_t unix_ns) const {
  const std::int64_t borrow = unix_ns % kBillion < 0 ? 1 : 0;  // Before 1970.
  const timespec times[] = {{0, UTIME_OMIT},
                            {unix_ns / kBillion - borrow, unix_ns % kBillion + borrow * kBillion}};
  futimens(fd_->get(), times);  // Some file systems keep no times.
}

void File::sync() const {
  if (fsync(fd_->get()) != 0) throw_errno("sync", path_);
  // A mounted bucket uploads when any descriptor of the file is closed, and reports a failure only
  // there. This leaves the destructor's close with nothing to do.
  const int duplicate = fcntl(fd_->get(), F_DUPFD_CLOEXEC, 0);
  if (duplicate < 0 || close(duplicate) != 0) throw_errno("finish writing", path_);
}

std::uint64_t number_at(ByteSpan bytes, std::uint64_t offset, std::size_t width) {
  if (offset > bytes.size() || width > bytes.size() - offset) throw CutOff();
  std::uint64_t value = 0;
  std::memcpy(&value, bytes.data() + offset, width);
  return value;
}

}  // namespace tensorcas::files
