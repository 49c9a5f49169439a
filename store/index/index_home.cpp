#include "store/index/index_home.h"

#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

#include "kernels/cpu/blake3.h"
#include "store/posix.h"
#include "store/text.h"
#include "store/wire.h"

namespace tensorcas {
namespace {

namespace fs = std::filesystem;

/// mmap() and flock() are only dependable on one host, so unknown file systems count as shared.
bool is_local(fs::path path) {
  constexpr std::array<std::uint32_t, 8> kLocalTypes = {
      0x0000EF53,  // ext4
      0x58465342,  // XFS
      0x9123683E,  // Btrfs
      0x01021994,  // tmpfs
      0x794C7630,  // overlayfs
      0x2FC12FC1,  // ZFS
      0xF2F52010,  // F2FS
      0xCA451A4E,  // bcachefs
  };
  struct statfs status {};
  while (statfs(path.c_str(), &status) != 0) {
    if (!path.has_relative_path()) return false;
    path = path.parent_path();
  }
  return std::count(kLocalTypes.begin(), kLocalTypes.end(),
                    static_cast<std::uint32_t>(status.f_type)) != 0;
}

bool is_mine(const std::string& folder) {
  struct stat status {};
  return stat(folder.c_str(), &status) == 0 && status.st_uid == geteuid() &&
         access(folder.c_str(), W_OK) == 0;
}

fs::path path_from_environment(const char* variable, const fs::path& otherwise) {
  const char* value = secure_getenv(variable);
  return value != nullptr && value[0] == '/' ? fs::path(value) : otherwise;
}

}  // namespace

IndexHome::IndexHome(const std::string& location, bool may_use_store) : owner_(getpid()) {
  if (may_use_store && is_mine(location) && is_local(location)) {
    candidates_.push_back(location + "/index");
  }

  const fs::path home = path_from_environment("HOME", {});
  const fs::path cache = path_from_environment("XDG_CACHE_HOME", home / ".cache");
  if (cache.is_absolute() && is_local(cache)) {
    candidates_.push_back(cache / "tensorcas/index" / kernels::blake3(as_bytes(location)).hex());
  }

  fs::path temporary = path_from_environment("TMPDIR", "/tmp");
  if (!is_local(temporary)) temporary = "/tmp";
  candidates_.push_back(temporary / ("tensorcas-index-" + to_hex(random_id())));
}

IndexHome::~IndexHome() {
  std::error_code ignored;
  if (owner_ == getpid()) fs::remove_all(candidates_.back(), ignored);
}

bool IndexHome::abandon(const std::string& folder) {
  std::size_t failed =
      std::find(candidates_.begin(), candidates_.end(), folder) - candidates_.begin();
  if (failed + 1 >= candidates_.size()) return false;
  current_.compare_exchange_strong(failed, failed + 1);
  return true;
}

}  // namespace tensorcas
