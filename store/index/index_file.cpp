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

namespace tensorcas {
namespace {

using namespace std::chrono_literals;

/// Raise this when the meaning of any entry changes: older indexes are then rebuilt.
constexpr std::uint64_t kLayoutVersion = 5;
constexpr const char* kDataFile = "data.mdb";
constexpr const char* kSealFile = "seal";
constexpr const char* kTurnFile = "turn";
constexpr auto kLockTimeout = 10s;

using LmdbTransaction = std::unique_ptr<MDB_txn, void (*)(MDB_txn*)>;

LmdbTransaction begin(MDB_env* environment, unsigned flags) {
  MDB_txn* transaction = nullptr;
  check_index(mdb_txn_begin(environment, nullptr, flags, &transaction));
  return {transaction, mdb_txn_abort};
}

void check_call(bool succeeded) {
  if (!succeeded) check_index(errno == 0 ? EIO : errno);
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
  environment_.reset();
}

void IndexFile::read(const std::function<void(Table&)>& body) {
  for (const int mode : {LOCK_SH, LOCK_EX}) {
    const Lock held = lock(mode);
    if (!connect(Access::kRead)) {
      if (mode == LOCK_SH) continue;
      replace();
    }
    const LmdbTransaction transaction = begin(environment_.get(), MDB_RDONLY);
    Table table(transaction.get());
    return body(table);
  }
}

void IndexFile::write(const std::function<void(Table&)>& body) {
  const Lock held = lock(LOCK_EX);
  if (!connect(Access::kWrite)) replace();
  while (true) {
    try {
      return commit(body);
    } catch (const Table::Full&) {
      headroom_ *= 2;
      open_environment(Access::kWrite);
    }
  }
}

void IndexFile::discard() {
  const std::optional<Stamp> suspect = connected_;
  const Lock held = lock(LOCK_EX);
  const std::optional<Stamp> current = stamp();
  if (!suspect || !current || suspect->inode == current->inode) replace();
}

FileDescriptor IndexFile::wait_for_turn(std::chrono::milliseconds longest) {
  FileDescriptor fd(folder_fd_.get(), kTurnFile, O_RDONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK,
                    file_mode(folder_));
  eventually(longest,
             [&] { return flock(fd.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; });
  return fd;
}

IndexFile::Lock IndexFile::lock(int mode) {
  struct stat status {};
  if (!folder_fd_ || fstat(folder_fd_.get(), &status) != 0 || status.st_nlink == 0) {
    folder_fd_ = open_folder(folder_);
  }
  return {folder_fd_.get(), mode};
}

std::optional<IndexFile::Stamp> IndexFile::stamp() const {
  struct stat status {};
  if (fstatat(folder_fd_.get(), kDataFile, &status, AT_SYMLINK_NOFOLLOW) != 0) return std::nullopt;
  return Stamp{kLayoutVersion, status.st_ino, static_cast<std::uint64_t>(status.st_size),
               nanoseconds(status.st_mtim), nanoseconds(status.st_ctim)};
}

bool IndexFile::connect(Access access) {
  const std::optional<Stamp> current = stamp();
  if (environment_ && access <= access_ && current && current == connected_) return true;

  Stamp sealed{};
  const FileDescriptor fd(folder_fd_.get(), kSealFile, O_RDONLY | O_NONBLOCK);
  if (!fd || ::read(fd.get(), &sealed, sizeof sealed) != sizeof sealed || current != sealed) {
    return false;
  }
  open_environment(access);
  return true;
}

void IndexFile::open_environment(Access access) {
  environment_.reset();
  connected_.reset();
  MDB_env* opened = nullptr;
  check_index(mdb_env_create(&opened));
  std::shared_ptr<MDB_env> environment(opened, mdb_env_close);
  mdb_env_set_assert(opened, [](MDB_env*, const char* message) { throw IndexDamaged(message); });
  check_index(mdb_env_set_mapsize(opened, stamp().value_or(Stamp{}).size + headroom_));
  // A power cut may undo the last transaction, which the log then replays.
  const unsigned flags = access == Access::kWrite ? MDB_NOMETASYNC : MDB_RDONLY;
  const int result = mdb_env_open(opened, (folder_ + "/" + kDataFile).c_str(),
                                  MDB_NOSUBDIR | MDB_NOLOCK | flags, file_mode(folder_));
  if (result == ENOENT && access == Access::kRead)
    throw IndexDamaged("it was deleted while in use");
  check_index(result);

  int fd = -1;
  struct stat status {};
  check_index(mdb_env_get_fd(opened, &fd));
  check_call(fcntl(fd, F_SETFD, FD_CLOEXEC) == 0 && fstat(fd, &status) == 0);
  const std::optional<Stamp> current = stamp();
  if (!current || current->inode != status.st_ino) {
    throw IndexDamaged("its folder was replaced while in use");
  }
  environment_ = std::move(environment);
  access_ = access;
  connected_ = current;
}

void IndexFile::replace() {
  for (const char* name : {kSealFile, kDataFile}) {
    check_call(unlinkat(folder_fd_.get(), name, 0) == 0 || errno == ENOENT);
  }
  open_environment(Access::kWrite);
  commit([](Table& table) { table.initialise(); });
}

void IndexFile::commit(const std::function<void(Table&)>& body) {
  LmdbTransaction transaction = begin(environment_.get(), 0);
  {
    Table table(transaction.get());
    body(table);
  }
  const int status = mdb_txn_commit(transaction.release());
  if (status == MDB_MAP_FULL) throw Table::Full();
  check_index(status);
  seal();
}

void IndexFile::seal() {
  // A damaged offset or length within a page then points at zeros, not past the end of the file.
  constexpr std::uint64_t kPadding = 2 * Table::kMaxValueSize;
  MDB_envinfo info{};
  MDB_stat statistics{};
  int fd = -1;
  check_index(mdb_env_info(environment_.get(), &info));
  check_index(mdb_env_stat(environment_.get(), &statistics));
  check_index(mdb_env_get_fd(environment_.get(), &fd));
  const std::uint64_t size = (info.me_last_pgno + 1) * statistics.ms_psize + kPadding;
  check_call(ftruncate(fd, static_cast<off_t>(size)) == 0);

  // The kernel's clock is coarse, so a write right after this one could leave the times as they
  // are.
  const timespec times[] = {
      {0, UTIME_OMIT},
      {std::time(nullptr) - 2, static_cast<std::int64_t>(random_word() % 1'000'000'000)}};
  check_call(futimens(fd, times) == 0);

  connected_ = stamp();
  const Stamp sealed = connected_.value_or(Stamp{});
  const FileDescriptor file(folder_fd_.get(), kSealFile,
                            O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK, file_mode(folder_));
  check_call(file && ::write(file.get(), &sealed, sizeof sealed) == sizeof sealed);
}

}  // namespace tensorcas
