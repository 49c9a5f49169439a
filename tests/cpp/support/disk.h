#pragma once

// A look below the local backend: the tests' program is linked with --wrap for the system calls
// that change files.

#include <filesystem>

#include "tests/cpp/support/memory_backend.h"

namespace tensorcas::test {

/// Watches the calls of every thread for as long as it exists. One at a time.
class Disk {
 public:
  /// What becomes of a call.
  struct Fate {
    int error = 0;
    bool is_short = false;  ///< For a write: it takes half of the bytes, and reports that.
  };
  using Hook = std::function<Fate(std::string_view call)>;

  /// All that `store` holds now counts as synced.
  Disk(std::filesystem::path store, Hook hook);
  Disk(const Disk&) = delete;
  Disk& operator=(const Disk&) = delete;
  ~Disk();

  /// What a power cut now would leave of the store, without its index. Bytes that were not synced
  /// are always lost; names that were not are lost too unless `keeps_names`.
  MemoryBackend::Files after_power_cut(bool keeps_names);

  struct Records;

 private:
  std::unique_ptr<Records> records_;
};

/// A store's files, without its index.
MemoryBackend::Files files_of(const std::filesystem::path& store);
/// What the first release stored.
MemoryBackend::Files version_1_store();
void write_files(const MemoryBackend::Files& files, const std::filesystem::path& store);

}  // namespace tensorcas::test
