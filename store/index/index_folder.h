#pragma once

// An IndexFolder chooses where a store's index lives, which needs mmap() and flock() and so a local
// disk. It prefers the user's choice, then the store's own folder, then one in the user's cache,
// and last a temporary one that goes away with this object. Any thread may use it.

#include <sys/types.h>

#include <atomic>
#include <string>
#include <vector>

namespace tensorcas {

class IndexFolder {
 public:
  /// `identity` tells the store from others. `may_use_store` says that it is the path of a folder
  /// which this process may write to. `chosen` is StoreOptions::index_dir.
  IndexFolder(const std::string& identity, bool may_use_store, const std::string& chosen);
  IndexFolder(const IndexFolder&) = delete;
  IndexFolder& operator=(const IndexFolder&) = delete;
  ~IndexFolder();

  const std::string& folder() const { return candidates_[current_]; }

  /// Whether one of those folders is the store's own. Any other is outside the protection of the
  /// store's permissions, and so must be its owner's alone.
  static bool is_in_store(const std::string& folder);

  /// Moves on from a folder that failed. Returns false if it was the last.
  bool abandon(const std::string& folder);

 private:
  std::vector<std::string> candidates_;
  std::atomic<std::size_t> current_ = 0;
  pid_t owner_;
};

}  // namespace tensorcas
