#include "tests/cpp/support/memory_backend.h"

#include <algorithm>
#include <cstring>

#include "tensorcas/error.h"

namespace tensorcas::test {

class MemoryBackend::Writer final : public FileWriter {
 public:
  Writer(MemoryBackend& backend, std::string name) : backend_(backend), name_(std::move(name)) {}

  void append(ByteSpan bytes) override {
    backend_.announce("append", name_);
    const ByteSpan half = bytes.first(bytes.size() / 2);
    bytes_.insert(bytes_.end(), half.begin(), half.end());
    backend_.announce("append half done", name_);
    bytes_.insert(bytes_.end(), half.end(), bytes.end());
  }

  void publish() override {
    backend_.announce("publish", name_);
    backend_.insert(name_, std::move(bytes_), /*replaces=*/true);
    backend_.announce("publish done", name_);
  }

 private:
  MemoryBackend& backend_;
  std::string name_;
  Bytes bytes_;
};

class MemoryBackend::Reader final : public FileReader {
 public:
  Reader(MemoryBackend& backend, std::string name, std::shared_ptr<const Bytes> bytes)
      : backend_(backend), name_(std::move(name)), bytes_(std::move(bytes)) {}

  std::uint64_t size() const override { return bytes_->size(); }

  std::size_t read(std::uint64_t offset, MutableByteSpan into) override {
    backend_.announce("read", name_);
    const std::size_t count =
        std::min<std::uint64_t>(into.size(), size() - std::min(offset, size()));
    if (count > 0) std::memcpy(into.data(), bytes_->data() + offset, count);
    backend_.bytes_read_ += count;
    return count;
  }

 private:
  MemoryBackend& backend_;
  std::string name_;
  std::shared_ptr<const Bytes> bytes_;
};

MemoryBackend::MemoryBackend(Files files) : files_(std::move(files)) {
  static std::atomic<int> instances = 0;
  location_ = "memory-" + std::to_string(++instances);
}

MemoryBackend::Files MemoryBackend::files() const {
  const std::lock_guard lock(mutex_);
  return files_;
}

std::unique_ptr<FileWriter> MemoryBackend::create(const std::string& name) {
  announce("create", name);
  return std::make_unique<Writer>(*this, name);
}

bool MemoryBackend::put_if_absent(const std::string& name, ByteSpan bytes) {
  announce("put", name);
  if (!insert(name, {bytes.begin(), bytes.end()})) return false;
  announce("put done", name);
  return true;
}

std::unique_ptr<FileReader> MemoryBackend::open(const std::string& name) {
  announce("open", name);
  const std::lock_guard lock(mutex_);
  const auto found = files_.find(name);
  if (found == files_.end()) return nullptr;
  return std::make_unique<Reader>(*this, name, found->second);
}

std::vector<std::string> MemoryBackend::list(const std::string& folder) {
  announce("list", folder);
  const std::string prefix = folder.empty() ? "" : folder + "/";
  std::vector<std::string> names;
  for (const auto& [name, bytes] : files()) {
    if (name.starts_with(prefix)) names.push_back(name.substr(prefix.size()));
  }
  return names;
}

void MemoryBackend::remove(const std::string& name) {
  announce("remove", name);
  const std::lock_guard lock(mutex_);
  files_.erase(name);
}

void MemoryBackend::put_unsynced(const std::string& name, ByteSpan bytes) {
  announce("put unsynced", name);
  insert(name, {bytes.begin(), bytes.end()}, /*replaces=*/true);
}

void MemoryBackend::touch(const std::string& name) {
  announce("touch", name);
  insert(name, {});
}

std::optional<std::uint64_t> MemoryBackend::free_space() {
  if (!capacity_) return std::nullopt;
  return is_quota_ ? UINT64_MAX : *capacity_ - std::min(*capacity_, used_bytes());
}

void MemoryBackend::flip_byte(const std::string& name, std::size_t offset) {
  const std::lock_guard lock(mutex_);
  Bytes bytes = *files_.at(name);
  bytes.at(offset) ^= std::byte{0x55};
  files_[name] = std::make_shared<const Bytes>(std::move(bytes));
}

std::uint64_t MemoryBackend::used_bytes(const std::string& prefix) const {
  std::uint64_t used = 0;
  const std::string twins = prefix.starts_with("packs/") ? "spare-" + prefix : prefix;
  for (const auto& [name, bytes] : files()) {
    if (name.starts_with(prefix) || name.starts_with(twins)) used += bytes->size();
  }
  return used;
}

void MemoryBackend::announce(const std::string& operation, const std::string& name) const {
  if (hook_) hook_(operation, name);
}

bool MemoryBackend::insert(const std::string& name, Bytes bytes, bool replaces) {
  if (capacity_ && !bytes.empty() && used_bytes() + bytes.size() > *capacity_) {
    throw IoError(is_quota_ ? EDQUOT : ENOSPC, "the disk is full");
  }
  const std::lock_guard lock(mutex_);
  if (replaces) files_.erase(name);
  return files_.emplace(name, std::make_shared<const Bytes>(std::move(bytes))).second;
}

}  // namespace tensorcas::test
