#pragma once

// An IndexFile is one thread's connection to the LMDB file in a folder, for the length of one
// operation.
//
// LMDB's own locking is off. Each transaction holds flock() on the folder instead, so there is no
// reader table to fill up or go stale, any number of connections can exist in a process, and a wait
// can time out.
//
// LMDB crashes on a file that was cut short or overwritten. So each write ends by recording the
// file's size and times in a seal, and a file that does not match its seal is replaced unopened.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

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

  /// Replaces the file that this connection last used with an empty one.
  void discard();
  /// Waits, for `longest` at most, until no other user of the index holds the result of this call.
  FileDescriptor wait_for_turn(std::chrono::milliseconds longest);

 private:
  struct Stamp {
    std::uint64_t layout_version, inode, size, modified_ns, changed_ns;
    friend bool operator==(const Stamp&, const Stamp&) = default;
  };
  /// To open a file for writing, LMDB clears 2 MB, which takes longer than most queries.
  enum class Access { kRead, kWrite };
  class Lock;

  Lock lock(int mode);
  std::optional<Stamp> stamp() const;
  /// Opens the file if it is intact. The caller holds the lock.
  bool connect(Access access);
  void open_environment(Access access);
  void replace();
  void commit(const std::function<void(Table&)>& body);
  void seal();

  std::string folder_;
  FileDescriptor folder_fd_;
  std::shared_ptr<MDB_env> environment_;
  Access access_ = Access::kRead;
  std::optional<Stamp> connected_;
  std::uint64_t headroom_ = std::uint64_t{256} << 20;
  // A child would inherit the mapping. The next transaction opens the file again.
  AtFork disconnect_{AtFork::When::kBefore, [this] { environment_.reset(); }};
};

}  // namespace tensorcas
