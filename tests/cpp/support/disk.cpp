#include "tests/cpp/support/disk.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/cpp/support/fixtures.h"

namespace tensorcas::test {
namespace {

bool is_part_of_a_store(const std::string& name) {
  return name != "index" && !name.starts_with(".tmp-");
}

}  // namespace

struct Disk::Records {
  struct Link {
    ino_t inode;
    bool is_folder;
  };
  using Listing = std::map<std::string, Link>;

  fs::path store;
  Hook hook;
  std::recursive_mutex mutex{};
  std::map<ino_t, Listing> synced_folders{};
  std::map<ino_t, std::shared_ptr<const Bytes>> synced_files{};
  std::map<ino_t, int> held{};  // Open, so that no number is used again.

  std::optional<Link> identify(const fs::path& path) {
    const int fd = open(path.c_str(), O_PATH | O_CLOEXEC);
    struct stat status {};
    if (fd < 0 || fstat(fd, &status) != 0) return std::nullopt;
    if (!held.emplace(status.st_ino, fd).second) close(fd);
    return Link{status.st_ino, S_ISDIR(status.st_mode)};
  }

  Listing list(const fs::path& folder) {
    Listing listing;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      if (!is_part_of_a_store(entry.path().filename())) continue;
      if (const auto link = identify(entry)) listing[entry.path().filename()] = *link;
    }
    return listing;
  }

  void sync(const fs::path& path) {
    const std::lock_guard lock(mutex);
    const Link link = identify(path).value();
    if (link.is_folder) {
      synced_folders[link.inode] = list(path);
    } else {
      synced_files[link.inode] = std::make_shared<const Bytes>(read_file(path));
    }
  }

  void collect(const std::string& prefix, ino_t folder, bool keeps_names,
               MemoryBackend::Files& files) {
    for (const auto& [name, link] : keeps_names ? list(store / prefix) : synced_folders[folder]) {
      if (link.is_folder) {
        collect(prefix + name + "/", link.inode, keeps_names, files);
      } else {
        const auto& bytes = synced_files[link.inode];
        files[prefix + name] = bytes ? bytes : empty;
      }
    }
  }

  std::shared_ptr<const Bytes> empty = std::make_shared<const Bytes>();
};

namespace {

std::atomic<Disk::Records*> watcher = nullptr;

Disk::Fate fate_of(std::string_view call) {
  Disk::Records* records = watcher;
  const Disk::Fate fate = records != nullptr ? records->hook(call) : Disk::Fate{};
  if (fate.error != 0) errno = fate.error;
  return fate;
}

}  // namespace

Disk::Disk(fs::path store, Hook hook) : records_(new Records{std::move(store), std::move(hook)}) {
  records_->sync(records_->store);
  for (const auto& entry : fs::recursive_directory_iterator(records_->store)) records_->sync(entry);
  watcher = records_.get();
}

Disk::~Disk() {
  watcher = nullptr;
  for (const auto& [inode, fd] : records_->held) close(fd);
}

MemoryBackend::Files Disk::after_power_cut(bool keeps_names) {
  const std::lock_guard lock(records_->mutex);
  MemoryBackend::Files files;
  records_->collect("", records_->identify(records_->store).value().inode, keeps_names, files);
  return files;
}

MemoryBackend::Files files_of(const fs::path& store) {
  MemoryBackend::Files files;
  for (const fs::path& path : files_in(store)) {
    const fs::path name = path.lexically_relative(store);
    if (is_part_of_a_store(*name.begin()) && is_part_of_a_store(name.filename())) {
      files[name] = std::make_shared<const Bytes>(read_file(path));
    }
  }
  return files;
}

MemoryBackend::Files version_1_store() { return files_of(TENSORCAS_TEST_DATA "/store-v1"); }

void write_files(const MemoryBackend::Files& files, const fs::path& store) {
  fs::remove_all(store);
  for (const auto& [name, bytes] : files) {
    fs::create_directories((store / name).parent_path());
    write_file(store / name, *bytes);
  }
}

}  // namespace tensorcas::test

using tensorcas::test::fate_of;

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names.
#define WRAP(call, parameters, arguments)                            \
  extern "C" int __real_##call parameters;                           \
  extern "C" int __wrap_##call parameters {                          \
    return fate_of(#call).error != 0 ? -1 : __real_##call arguments; \
  }

WRAP(link, (const char* from, const char* to), (from, to))
WRAP(mkdir, (const char* path, mode_t mode), (path, mode))
WRAP(rename, (const char* from, const char* to), (from, to))
WRAP(renameat2, (int from_folder, const char* from, int to_folder, const char* to, unsigned flags),
     (from_folder, from, to_folder, to, flags))
WRAP(unlink, (const char* path), (path))

extern "C" ssize_t __real_write(int fd, const void* data, std::size_t size);
extern "C" ssize_t __wrap_write(int fd, const void* data, std::size_t size) {
  const auto [error, is_short] = fate_of("write");
  return error != 0 ? -1 : __real_write(fd, data, is_short ? (size + 1) / 2 : size);
}

extern "C" int __real_fsync(int fd);
extern "C" int __wrap_fsync(int fd) {
  if (fate_of("fsync").error != 0) return -1;
  auto* records = tensorcas::test::watcher.load();
  if (records == nullptr) return __real_fsync(fd);
  records->sync("/proc/self/fd/" + std::to_string(fd));
  return 0;
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
