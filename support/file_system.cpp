#include "support/file_system.h"

#include <fcntl.h>
#include <unistd.h>

#include "support/posix.h"

namespace tensorcas {

void sync_folder(const std::filesystem::path& folder) {
  const FileDescriptor fd(folder.c_str(), O_RDONLY | O_DIRECTORY);
  if (!fd && errno == EACCES) return;
  if (!fd || (fsync(fd.get()) != 0 && errno != EINVAL && errno != EOPNOTSUPP))
    throw_errno("sync", folder);
}

void throw_if_failed(std::error_code error, const char* action, const std::filesystem::path& path) {
  errno = error.value();
  if (error) throw_errno(action, path);
}

}  // namespace tensorcas
