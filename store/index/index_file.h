#pragma once

// An IndexFile is one thread's connection to the LMDB file in a folder, for the length of one
// operation.
//
// LMDB's own locking is off. Each transaction holds flock() on the folder instead, so there is no
// reader table to fill up or go stale, any number of connections can exist in a process, and a wait
// can time out.
//
// LMDB crashes on a damaged file, so each write ends by sealing it. The seal has the file's size
// and times, and a file that does not match them is replaced unopened. Damage that leaves those
// alone is caught by the checksums of the pages, which the seal has too, and throws IndexDamaged.
//
// Nothing is ever synced. To those checksums, what a power cut leaves is either the whole of an
// earlier state, from which the log is replayed, or damage like any other.
//
// Opening LMDB takes longer than most queries, so only a write does, and it closes LMDB again.

#include <sys/stat.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "store/index/checked_pages.h"
#include "store/index/table.h"
#include "support/posix.h"

struct MDB_env;

namespace tensorcas {

class IndexFile {
 public:
  explicit IndexFile(std::string folder) : folder_(std::move(folder)) {}
  ~IndexFile();

  void read(const std::function<void(Table&)>& body);
  /// `body` may run more than once; only its last run takes effect.
  void write(const std::function<void(Table&)>& body);

  /// Opens LMDB for the next write(), for a caller that has time to spare before that.
  void prepare_to_write();

  /// Replaces the file that this connection last used with an empty one.
  void discard();
  /// Waits, for `longest` at most, until no other user of the index holds the result of this call.
  FileDescriptor wait_for_turn(std::chrono::milliseconds longest);

 private:
  struct Stamp {
    std::uint64_t layout_version, inode, size, modified_ns, changed_ns;
    friend bool operator==(const Stamp&, const Stamp&) = default;
  };
  struct SealHeader {
    Stamp stamp;
    std::uint64_t checksum;
  };
  using Environment = std::unique_ptr<MDB_env, void (*)(MDB_env*)>;
  class Lock;

  Lock lock(int mode);
  static Stamp stamp_of(const struct stat& status);
  std::optional<Stamp> stamp() const;
  /// Opens the file if it matches its seal. The caller holds the lock.
  bool connect();
  void disconnect();
  void open_data_file(int flags);
  Environment open_environment() const;
  void replace();
  void commit(const std::function<void(Table&)>& body);
  void seal(MDB_env* environment, const WriteGuard& guard);

  std::string folder_;
  FileDescriptor folder_fd_;
  FileDescriptor data_fd_;
  FileDescriptor seal_fd_;
  std::optional<CheckedPages> pages_;
  Environment prepared_{nullptr, nullptr};  // Only while the file is as it was then.
  Stamp connected_{};                       // Of the file that was last opened.
  std::uint64_t headroom_ = std::uint64_t{256} << 20;
  // A child would inherit the mapping. The next transaction opens the file again.
  AtFork before_fork_{AtFork::When::kBefore, [this] { disconnect(); }};
};

}  // namespace tensorcas
