#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <mutex>
#include <set>

#include "store/backend/folders.h"
#include "store/backend/page_cache.h"
#include "support/posix.h"
#include "support/text.h"
#include "tensorcas/backend.h"
#include "tensorcas/error.h"

namespace tensorcas {
namespace {

namespace fs = std::filesystem;

bool is_unsupported(int code) { return code == EOPNOTSUPP || code == ENOSYS; }

class LocalWriter final : public FileWriter {
 public:
  LocalWriter(const fs::path& root, const std::string& name)
      : path_(root / name),
        temporary_(unpublished_name(path_)),
        fd_(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0666) {
    if (!fd_) throw_errno("create a file in", path_.parent_path());
    share_like(root, fd_.get());
  }

  /// Writes over the file `donor`, and so needs no new inode and, up to its size, no new space.
  /// Nothing if that file is gone, or has another name, as in a backup of hard links.
  static std::unique_ptr<LocalWriter> over(const fs::path& donor, const fs::path& path) {
    // The new name comes first, since only that makes the file this writer's alone.
    const fs::path temporary = unpublished_name(path);
    if (rename(donor.c_str(), temporary.c_str()) != 0) return nullptr;
    struct stat status {};
    FileDescriptor fd(temporary.c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK);
    if (!fd || fstat(fd.get(), &status) != 0 || status.st_nlink != 1 || !S_ISREG(status.st_mode)) {
      unlink(temporary.c_str());
      return nullptr;
    }
    std::unique_ptr<LocalWriter> writer(new LocalWriter(path, temporary, std::move(fd)));
    sync_folder(donor.parent_path());  // Or a power cut could leave it with both names.
    return writer;
  }

  ~LocalWriter() override {
    if (!temporary_.empty()) unlink(temporary_.c_str());
  }

  // Large aligned writes bypass the page cache. That takes a tenth of the CPU time, and does not
  // evict the training data.
  void append(ByteSpan bytes) override {
    constexpr std::size_t kAlignment = 4096;
    constexpr std::size_t kSmallestDirectWrite = std::size_t{1} << 20;
    while (!bytes.empty()) {
      const bool aligned =
          (reinterpret_cast<std::uintptr_t>(bytes.data()) | size_) % kAlignment == 0;
      set_direct(may_be_direct_ && aligned && bytes.size() >= kSmallestDirectWrite);
      const std::size_t size = direct_ ? bytes.size() / kAlignment * kAlignment : bytes.size();
      const ssize_t written = write(fd_.get(), bytes.data(), size);
      if (written >= 0) {
        bytes = bytes.subspan(written);
        size_ += written;
      } else if (direct_ && (errno == EINVAL || errno == EFAULT)) {
        may_be_direct_ = false;
      } else if (errno != EINTR) {
        throw_errno("write", path_);
      }
    }
  }

  void publish() override {
    sync();
    publish_unsynced();
    sync_folder(path_.parent_path());
  }

  void publish_unsynced() {
    close();
    if (rename(temporary_.c_str(), path_.c_str()) != 0) throw_errno("create", path_);
    temporary_.clear();
  }

  /// Nothing if the file system has no way to do that.
  std::optional<bool> publish_if_absent() {
    if (is_over_another_ && ftruncate(fd_.get(), static_cast<off_t>(size_)) != 0)
      throw_errno("write", path_);
    sync();
    close();
    int result = link(temporary_.c_str(), path_.c_str());
    if (result != 0 && (errno == EPERM || errno == ENOSPC || is_unsupported(errno))) {
      // There are no hard links here, as on exFAT, or each counts as an inode, as on tmpfs.
      result = renameat2(AT_FDCWD, temporary_.c_str(), AT_FDCWD, path_.c_str(), RENAME_NOREPLACE);
      if (result != 0 && (errno == EINVAL || is_unsupported(errno))) return std::nullopt;
    }
    // gc removes the unfinished form of a record once another writer has taken its number.
    if (result != 0 && (errno == EEXIST || errno == ENOENT)) return false;
    if (result != 0) throw_errno("atomically create", path_);
    if (unlink(temporary_.c_str()) == 0) temporary_.clear();
    sync_folder(path_.parent_path());
    return true;
  }

 private:
  LocalWriter(fs::path path, fs::path temporary, FileDescriptor fd)
      : path_(std::move(path)),
        temporary_(std::move(temporary)),
        fd_(std::move(fd)),
        is_over_another_(true) {}

  void set_direct(bool direct) {
    if (direct == direct_) return;
    if (fcntl(fd_.get(), F_SETFL, direct ? O_DIRECT : 0) == 0) {
      direct_ = direct;
    } else if (direct) {
      may_be_direct_ = false;
    } else {
      throw_errno("write", path_);
    }
  }

  void sync() {
    if (fsync(fd_.get()) != 0) throw_errno("sync", path_);
  }

  void close() {
    if (!fd_.close()) throw_errno("finish writing", path_);
  }

  fs::path path_;
  fs::path temporary_;
  FileDescriptor fd_;
  bool is_over_another_ = false;
  std::uint64_t size_ = 0;
  bool direct_ = false;
  bool may_be_direct_ = true;
};

class LocalReader final : public FileReader {
 public:
  LocalReader(FileDescriptor fd, std::uint64_t size, std::string path, bool is_shared)
      : fd_(std::move(fd)), size_(size), path_(std::move(path)), is_shared_(is_shared) {}

  std::uint64_t size() const override { return size_; }

  std::size_t read(std::uint64_t offset, MutableByteSpan into) override {
    std::size_t done = 0;
    while (done < into.size()) {
      const ssize_t count = pread(fd_.get(), into.data() + done, into.size() - done,
                                  static_cast<off_t>(offset + done));
      if (count == 0 || (count < 0 && errno == ESTALE)) break;  // Another host has deleted it.
      if (count > 0) done += count;
      if (count < 0 && errno != EINTR) throw_errno("read", path_);
    }
    return done;
  }

  void prefetch(std::uint64_t offset, std::uint64_t size) override {
    // Mapping a file that other hosts share may take locks on its server.
    if (!is_shared_ && size >= kHugePageSize) {
      if (!loader_) loader_.emplace(fd_.get(), size_);
      loader_->load(offset, size);
    }
    // This asks for whatever is still missing.
    posix_fadvise(fd_.get(), static_cast<off_t>(offset), static_cast<off_t>(size),
                  POSIX_FADV_WILLNEED);
  }

 private:
  FileDescriptor fd_;
  std::uint64_t size_;
  std::string path_;
  bool is_shared_;
  std::optional<PageCacheLoader> loader_;
};

class LocalBackend final : public Backend {
 public:
  explicit LocalBackend(fs::path root)
      : root_(std::move(root)),
        is_shared_(!is_on_local_disk(root_)),
        overwriting_mount_(is_shared_ ? overwriting_mount(root_) : "") {}

  std::string location() const override { return root_; }

  /// By default, NFS trusts what it remembers of a folder for up to a minute.
  std::chrono::milliseconds lag() const override {
    return std::chrono::seconds(is_shared_ ? 70 : 0);
  }

  std::unique_ptr<FileWriter> create(const std::string& name) override { return writer(name); }

  bool put_if_absent(const std::string& name, ByteSpan bytes) override {
    const auto file = writer(name);
    file->append(bytes);
    const std::optional<bool> created = file->publish_if_absent();
    return created ? *created : write_in_place(name, bytes);
  }

  bool put_in_place_of(const std::string& donor, const std::string& name, ByteSpan bytes) override {
    check_exclusive();
    refuse_link((root_ / donor).parent_path());
    prepare((root_ / name).parent_path());
    const auto file = is_shared_ ? nullptr : LocalWriter::over(root_ / donor, root_ / name);
    if (!file) return Backend::put_in_place_of(donor, name, bytes);
    file->append(bytes);
    const std::optional<bool> created = file->publish_if_absent();
    return created ? *created : write_in_place(name, bytes);
  }

  bool takes_inline_packs() const override { return !is_shared_ && !is_sticky(root_); }
  bool refresh(const std::string& name) override { return refresh_times(root_ / name); }
  std::optional<DiskUsage> usage() override { return disk_usage(root_); }

  void put_unsynced(const std::string& name, ByteSpan bytes) override {
    const auto file = writer(name);
    file->append(bytes);
    file->publish_unsynced();
  }

  std::unique_ptr<FileReader> open(const std::string& name) override {
    const std::string path = root_ / name;
    // O_NONBLOCK keeps a named pipe from hanging the call; regular files ignore it.
    const auto try_open = [&] { return FileDescriptor(path.c_str(), O_RDONLY | O_NONBLOCK); };
    FileDescriptor fd = try_open();
    if (!fd && is_shared_) {
      forget_absence(path);
      fd = try_open();
    }
    struct stat status {};
    if (!fd || fstat(fd.get(), &status) != 0) {
      if (errno == ENOENT || errno == ENOTDIR || errno == ESTALE) return nullptr;
      throw_errno("open", path);
    }
    if (!S_ISREG(status.st_mode)) return nullptr;
    return std::make_unique<LocalReader>(std::move(fd), status.st_size, path, is_shared_);
  }

  std::vector<std::string> list(const std::string& folder) override {
    return entries(folder, /*published=*/true);
  }

  std::vector<std::string> list_unfinished(const std::string& folder) override {
    return entries(folder, /*published=*/false);
  }

  void touch(const std::string& name) override {
    const fs::path path = root_ / name;
    check_exclusive();
    FileDescriptor fd(path.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0666);
    if (!fd) throw_errno("create", path);
    share_like(root_, fd.get());
    if (fd.close()) return;
    const int code = errno;
    unlink(path.c_str());
    errno = code;
    throw_errno("create", path);
  }

  std::optional<std::uint64_t> free_space() override {
    std::error_code error;
    const fs::space_info space = fs::space(root_, error);
    if (error || space.capacity == 0) return std::nullopt;
    return space.available;
  }

  void remove(const std::string& name) override {
    const fs::path path = root_ / name;
    refuse_link(path.parent_path());
    if (unlink(path.c_str()) != 0 && errno != ENOENT) throw_errno("remove", path);
  }

 private:
  struct DurableFolders {
    std::mutex mutex;
    std::set<fs::path> paths;
  };

  void check_exclusive() const {
    if (overwriting_mount_.empty()) return;
    throw IoError(EROFS, "cannot write to " + quote(root_.native()) + ": it is mounted with " +
                             overwriting_mount_ +
                             ", which lets one host overwrite what another has saved; give the "
                             "store's URL instead, such as s3://bucket/prefix");
  }

  std::unique_ptr<LocalWriter> writer(const std::string& name) {
    check_exclusive();
    prepare((root_ / name).parent_path());
    return std::make_unique<LocalWriter>(root_, name);
  }

  /// put_if_absent() where only creation is exclusive, as on most FUSE mounts. Others may see the
  /// file half written, and then wait for the rest. If that never comes, repair replaces the file.
  bool write_in_place(const std::string& name, ByteSpan bytes) {
    const fs::path path = root_ / name;
    FileDescriptor fd(path.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0666);
    if (!fd && errno == EEXIST) return false;
    if (!fd) throw_errno("create", path);
    share_like(root_, fd.get());
    try {
      for (ByteSpan rest = bytes; !rest.empty();) {
        const ssize_t written = write(fd.get(), rest.data(), rest.size());
        if (written < 0 && errno != EINTR) throw_errno("write", path);
        rest = rest.subspan(std::max<ssize_t>(written, 0));
      }
      if (fsync(fd.get()) != 0) throw_errno("sync", path);
      if (!fd.close()) throw_errno("finish writing", path);
    } catch (const IoError&) {
      fd = {};
      // Others may have acted on a whole file, so that one stays.
      if (!holds(name, bytes)) unlink(path.c_str());
      throw;
    }
    sync_folder(path.parent_path());
    return holds(name, bytes);
  }

  bool holds(const std::string& name, ByteSpan bytes) {
    const auto file = open(name);
    Bytes found(bytes.size());
    return file && file->read(0, found) == found.size() && std::ranges::equal(found, bytes);
  }

  /// Syncs the folder's own entry even if it exists, since its maker may have died before that.
  void prepare(const fs::path& folder) {
    refuse_link(folder);
    if (is_shared_ && access(folder.c_str(), F_OK) != 0) forget_absence(folder);
    const bool exists = access(folder.c_str(), F_OK) == 0;
    DurableFolders& durable = durable_.get();
    const std::lock_guard lock(durable.mutex);
    if (exists && durable.paths.contains(folder)) return;
    if (!exists) folder == root_ ? make_folder(folder) : make_subfolder(folder);
    if (exists && folder != root_) inherit_sticky_bit(folder);
    sync_folder(folder.parent_path());
    durable.paths.insert(folder);
  }

  std::vector<std::string> entries(const std::string& folder, bool published) const {
    const auto delay = delay_fork();
    std::vector<std::string> names;
    std::error_code error;
    for (fs::directory_iterator entry(root_ / folder, error), end; !error && entry != end;
         entry.increment(error)) {
      std::string name = entry->path().filename();
      if (name.starts_with(kUnpublished) != published) names.push_back(std::move(name));
    }
    errno = error.value();
    if (error && errno != ENOENT) throw_errno("list", root_ / folder);
    return names;
  }

  fs::path root_;
  bool is_shared_;
  std::string overwriting_mount_;
  PerProcess<DurableFolders> durable_;
};

}  // namespace

std::shared_ptr<Backend> local_backend(const std::string& folder) {
  if (folder.empty() || folder.find('\0') != std::string::npos) {
    throw InvalidArgumentError(quote(folder) + " is not a path; name a folder for the store");
  }
  // Resolved now, so that a later chdir() or a changed link cannot move the store.
  std::error_code error;
  fs::path root = fs::absolute(folder, error);
  if (!error) root = fs::weakly_canonical(root, error);
  errno = error.value();
  if (error) throw_errno("resolve", folder);
  return std::make_shared<LocalBackend>(root.has_filename() ? root : root.parent_path());
}

}  // namespace tensorcas
