#include "store/index/index_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <filesystem>

#include "kernels/cpu/blake3.h"
#include "store/backend/folders.h"
#include "support/posix.h"
#include "support/text.h"
#include "support/wire.h"

namespace tensorcas {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFolderInStore = "/index";

bool is_mine(const std::string& folder) {
  struct stat status {};
  return stat(folder.c_str(), &status) == 0 && status.st_uid == geteuid() &&
         access(folder.c_str(), W_OK) == 0;
}

fs::path path_from_environment(const char* variable, const fs::path& otherwise) {
  const char* value = secure_getenv(variable);
  return value != nullptr && value[0] == '/' ? fs::path(value) : otherwise;
}

fs::path chosen_folder(const std::string& chosen) {
  const char* variable = secure_getenv("TENSORCAS_INDEX_DIR");
  std::error_code ignored;
  return fs::absolute(chosen.empty() && variable != nullptr ? variable : chosen, ignored);
}

std::string host_suffix() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return "-" + to_hex(bytes_of(name.data()));
}

}  // namespace

IndexFolder::IndexFolder(const std::string& identity, bool may_use_store, const std::string& chosen)
    : owner_(getpid()) {
  const std::string own_name = kernels::blake3(bytes_of(identity)).hex();
  if (const fs::path folder = chosen_folder(chosen); !folder.empty()) {
    // The user may know better that it is local. If not, at least no two hosts share an index.
    candidates_.push_back(folder /
                          (is_on_local_disk(folder) ? own_name : own_name + host_suffix()));
  } else if (may_use_store && is_mine(identity) && is_on_local_disk(identity)) {
    candidates_.push_back(identity + kFolderInStore);
  }
  const fs::path home = path_from_environment("HOME", {});
  const fs::path cache = path_from_environment("XDG_CACHE_HOME", home / ".cache");
  if (cache.is_absolute() && is_on_local_disk(cache)) {
    candidates_.push_back(cache / "tensorcas/index" / own_name);
  }

  fs::path temporary = path_from_environment("TMPDIR", "/tmp");
  if (!is_on_local_disk(temporary)) temporary = "/tmp";
  candidates_.push_back(temporary / ("tensorcas-index-" + to_hex(random_id())));
}

IndexFolder::~IndexFolder() {
  std::error_code ignored;
  if (owner_ == getpid()) fs::remove_all(candidates_.back(), ignored);
}

bool IndexFolder::is_in_store(const std::string& folder) {
  return folder.ends_with(kFolderInStore);
}

bool IndexFolder::abandon(const std::string& folder) {
  std::size_t failed =
      std::find(candidates_.begin(), candidates_.end(), folder) - candidates_.begin();
  if (failed + 1 >= candidates_.size()) return false;
  current_.compare_exchange_strong(failed, failed + 1);
  return true;
}

}  // namespace tensorcas
