#include "store/index/index_file.h"

#include <fcntl.h>
#include <lmdb.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <filesystem>
#include <thread>

#include "store/backend/latency.h"
#include "store/index/errors.h"
#include "store/index/index_folder.h"
#include "store/index/write_guard.h"

namespace tensorcas {
namespace {

using namespace std::chrono_literals;

/// Raise this when the meaning of any entry changes: older indexes are then rebuilt.
constexpr std::uint64_t kLayoutVersion = 6;
constexpr const char* kDataFile = "data.mdb";
constexpr const char* kSealFile = "seal";
constexpr const char* kTurnFile = "turn";
constexpr auto kLockTimeout = 10s;

using LmdbTransaction = std::unique_ptr<MDB_txn, void (*)(MDB_txn*)>;

LmdbTransaction begin_writing(MDB_env* environment) {
  MDB_txn* transaction = nullptr;
  check_index(mdb_txn_begin(environment, nullptr, 0, &transaction));
  return {transaction, mdb_txn_abort};
}

void check_call(bool succeeded) {
  if (!succeeded) check_index(errno == 0 ? EIO : errno);
}

struct stat status_of_file(int fd) {
  struct stat status {};
  check_call(fstat(fd, &status) == 0);
  return status;
}

std::uint64_t nanoseconds(const timespec& time) {
  return static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec;
}

mode_t file_mode(const std::string& folder) {
  return IndexFolder::is_in_store(folder) ? 0644 : 0600;
}

/// With its parents.
bool make_index_folder(const std::filesystem::path& folder, mode_t mode) {
  const auto make = [&] { return mkdir(folder.c_str(), mode) == 0 || errno == EEXIST; };
  return make() || (errno == ENOENT && folder.has_relative_path() &&
                    make_index_folder(folder.parent_path(), mode) && make());
}

FileDescriptor open_folder(const std::filesystem::path& folder) {
  constexpr int kFlags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW;
  const bool is_private = !IndexFolder::is_in_store(folder);
  FileDescriptor fd(folder.c_str(), kFlags);
  if (!fd && errno == ENOENT) {
    check_call(make_index_folder(folder, is_private ? 0700 : 0755));
    fd = FileDescriptor(folder.c_str(), kFlags);
  }
  struct stat status {};
  check_call(fd && fstat(fd.get(), &status) == 0);
  if (status.st_uid != geteuid()) throw IndexUnavailable("it belongs to another user");
  if (is_private && (status.st_mode & 0077) != 0) check_call(fchmod(fd.get(), 0700) == 0);
  return fd;
}

}  // namespace

class IndexFile::Lock {
 public:
  Lock(int fd, int mode) : fd_(fd) {
    auto pause = 20us;
    for (auto waited = 0us; flock(fd, mode | LOCK_NB) != 0; waited += pause) {
      check_call(errno == EWOULDBLOCK || errno == EINTR);
      if (waited > kLockTimeout) throw IndexUnavailable("a stopped process holds its lock");
      pause = std::min<std::chrono::microseconds>(2 * pause, 2ms);
      std::this_thread::sleep_for(pause);
    }
    delay_ = delay_fork();
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() { flock(fd_, LOCK_UN); }

 private:
  int fd_;
  std::shared_lock<std::shared_mutex> delay_;
};

IndexFile::~IndexFile() {
  const auto delay = delay_fork();
  disconnect();
}

void IndexFile::read(const std::function<void(Table&)>& body) {
  for (const int mode : {LOCK_SH, LOCK_EX}) {
    const Lock held = lock(mode);
    if (!connect()) {
      if (mode == LOCK_SH) continue;
      replace();
    }
    Table table(*pages_);
    return body(table);
  }
}

void IndexFile::write(const std::function<void(Table&)>& body) {
  const Lock held = lock(LOCK_EX);
  if (!connect()) replace();
  // A connection can last for hours, and LMDB cannot bear what has rotted since a page was checked.
  pages_->check_again();
  while (true) {
    try {
      return commit(body);
    } catch (const Table::Full&) {
      headroom_ *= 2;
    }
  }
}

void IndexFile::prepare_to_write() {
  const Lock held = lock(LOCK_SH);
  if (!connect() || prepared_) return;
  pages_->check_again();
  prepared_ = open_environment();
}

void IndexFile::discard() {
  const Lock held = lock(LOCK_EX);
  const std::optional<Stamp> current = stamp();
  if (connected_ == Stamp{} || !current || connected_.inode == current->inode) replace();
}

FileDescriptor IndexFile::wait_for_turn(std::chrono::milliseconds longest) {
  FileDescriptor fd(folder_fd_.get(), kTurnFile, O_RDONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK,
                    file_mode(folder_));
  eventually(longest,
             [&] { return flock(fd.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; });
  return fd;
}

IndexFile::Lock IndexFile::lock(int mode) {
  // If the folder has been deleted, the reader's connect() fails, and it comes back here.
  if (mode == LOCK_SH && folder_fd_) return {folder_fd_.get(), mode};
  struct stat status {};
  if (!folder_fd_ || fstat(folder_fd_.get(), &status) != 0 || status.st_nlink == 0) {
    folder_fd_ = open_folder(folder_);
  }
  return {folder_fd_.get(), mode};
}

IndexFile::Stamp IndexFile::stamp_of(const struct stat& status) {
  return {kLayoutVersion, status.st_ino, static_cast<std::uint64_t>(status.st_size),
          nanoseconds(status.st_mtim), nanoseconds(status.st_ctim)};
}

std::optional<IndexFile::Stamp> IndexFile::stamp() const {
  struct stat status {};
  if (fstatat(folder_fd_.get(), kDataFile, &status, AT_SYMLINK_NOFOLLOW) != 0) return std::nullopt;
  return stamp_of(status);
}

bool IndexFile::connect() {
  const std::optional<Stamp> current = stamp();
  if (pages_ && current == connected_) return true;

  disconnect();
  SealHeader header{};
  static_assert(sizeof header == PageSums::kHeaderSize);
  seal_fd_ = FileDescriptor(folder_fd_.get(), kSealFile, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  if (!seal_fd_ || ::read(seal_fd_.get(), &header, sizeof header) != sizeof header ||
      current != header.stamp) {
    return false;
  }
  connected_ = header.stamp;
  open_data_file(0);
  pages_.emplace(data_fd_.get(), connected_.size, seal_fd_.get(), header.checksum);
  return true;
}

void IndexFile::disconnect() {
  prepared_.reset();
  pages_.reset();
}

void IndexFile::open_data_file(int flags) {
  FileDescriptor opened(folder_fd_.get(), kDataFile, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | flags,
                        file_mode(folder_));
  if (!opened && errno == ENOENT) throw IndexDamaged("it was deleted while in use");
  check_call(static_cast<bool>(opened));
  data_fd_ = std::move(opened);
}

IndexFile::Environment IndexFile::open_environment() const {
  MDB_env* opened = nullptr;
  check_index(mdb_env_create(&opened));
  Environment environment(opened, mdb_env_close);
  mdb_env_set_assert(opened, [](MDB_env*, const char* message) { throw IndexDamaged(message); });
  check_index(mdb_env_set_mapsize(opened, connected_.size + headroom_));
  check_index(mdb_env_open(opened, (folder_ + "/" + kDataFile).c_str(),
                           MDB_NOSUBDIR | MDB_NOLOCK | MDB_NOSYNC, file_mode(folder_)));

  int fd = -1;
  check_index(mdb_env_get_fd(opened, &fd));
  check_call(fcntl(fd, F_SETFD, FD_CLOEXEC) == 0);
  if (status_of_file(fd).st_ino != connected_.inode) {
    throw IndexDamaged("it was replaced while in use");
  }
  return environment;
}

void IndexFile::replace() {
  disconnect();
  for (const char* name : {kSealFile, kDataFile}) {
    check_call(unlinkat(folder_fd_.get(), name, 0) == 0 || errno == ENOENT);
  }
  open_data_file(O_CREAT | O_EXCL);
  connected_ = stamp_of(status_of_file(data_fd_.get()));
  open_environment();  // LMDB writes the first two pages.
  pages_.emplace(data_fd_.get(), status_of_file(data_fd_.get()).st_size);
  commit([](Table& table) { table.initialise(); });
}

void IndexFile::commit(const std::function<void(Table&)>& body) {
  WriteGuard guard(*pages_);
  const Environment environment = prepared_ ? std::move(prepared_) : open_environment();
  LmdbTransaction transaction = begin_writing(environment.get());
  {
    Table table(transaction.get(), guard);
    body(table);
  }
  const int status = mdb_txn_commit(transaction.release());
  if (status == MDB_MAP_FULL) throw Table::Full();
  check_index(status);
  seal(environment.get(), guard);
}

void IndexFile::seal(MDB_env* environment, const WriteGuard& guard) {
  // If an offset or a length rots after its page was checked, it then points at zeros, and not past
  // the end of the file.
  constexpr std::uint64_t kPadding = 2 * Table::kMaxValueSize;
  MDB_envinfo info{};
  int fd = -1;
  check_index(mdb_env_info(environment, &info));
  check_index(mdb_env_get_fd(environment, &fd));
  const std::uint64_t size =
      (info.me_last_pgno + 1) * pages_->meta().free_lists.page_size + kPadding;
  if (size != connected_.size) check_call(ftruncate(fd, static_cast<off_t>(size)) == 0);
  pages_->adopt_commit(size, [&](lmdb::PageNumber number) { return guard.is_free(number); });

  // The kernel's clock is coarse, so a write right after this one could leave the times as they
  // are.
  const timespec times[] = {
      {0, UTIME_OMIT},
      {std::time(nullptr) - 2, static_cast<std::int64_t>(random_word() % 1'000'000'000)}};
  check_call(futimens(fd, times) == 0);

  const FileDescriptor file(folder_fd_.get(), kSealFile,
                            O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK, file_mode(folder_));
  check_call(static_cast<bool>(file));
  const SealHeader header{stamp_of(status_of_file(fd)), pages_->save_sums(file.get())};
  check_call(::write(file.get(), &header, sizeof header) == sizeof header);
  connected_ = header.stamp;
}

}  // namespace tensorcas
