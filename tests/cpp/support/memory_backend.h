#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>

#include "tensorcas/backend.h"

namespace tensorcas::test {

/// Files in memory, with a hook before and after every operation. A file appears only when it is
/// published.
class MemoryBackend final : public Backend {
 public:
  using Files = std::map<std::string, std::shared_ptr<const Bytes>>;
  /// Gets an operation, such as "publish" or "publish done", and its file. It may throw.
  using Hook = std::function<void(const std::string& operation, const std::string& name)>;

  explicit MemoryBackend(Files files = {});

  Files files() const;
  /// Not while an operation runs.
  void set_hook(Hook hook) { hook_ = std::move(hook); }
  /// Writing past this total fails. A quota does not show in free_space().
  void set_capacity(std::uint64_t bytes, bool is_quota = false) {
    capacity_ = bytes;
    is_quota_ = is_quota;
  }
  void flip_byte(const std::string& name, std::size_t offset);
  /// Call it before a store is opened.
  void allow_inline_packs() { takes_inline_packs_ = true; }
  /// Of the files whose names start with the prefix, and of their twins if they are packs.
  std::uint64_t used_bytes(const std::string& prefix = "") const;
  std::uint64_t take_bytes_read() { return bytes_read_.exchange(0); }

  std::string location() const override { return location_; }
  std::unique_ptr<FileWriter> create(const std::string& name) override;
  bool put_if_absent(const std::string& name, ByteSpan bytes) override;
  std::unique_ptr<FileReader> open(const std::string& name) override;
  std::vector<std::string> list(const std::string& folder) override;
  void remove(const std::string& name) override;
  void put_unsynced(const std::string& name, ByteSpan bytes) override;
  void touch(const std::string& name) override;
  std::optional<std::uint64_t> free_space() override;
  bool takes_inline_packs() const override { return takes_inline_packs_; }

 private:
  class Writer;
  class Reader;

  void announce(const std::string& operation, const std::string& name) const;
  bool insert(const std::string& name, Bytes bytes, bool replaces = false);

  std::string location_;
  Hook hook_;
  std::optional<std::uint64_t> capacity_;
  bool is_quota_ = false;
  bool takes_inline_packs_ = false;
  std::atomic<std::uint64_t> bytes_read_ = 0;
  mutable std::mutex mutex_;
  Files files_;
};

}  // namespace tensorcas::test
