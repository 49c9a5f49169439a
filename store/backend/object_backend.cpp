#include <algorithm>

#include "store/backend/block_cache.h"
#include "store/backend/file_names.h"
#include "store/backend/retrier.h"
#include "support/fork.h"
#include "tensorcas/object_storage.h"

namespace tensorcas {
namespace {

/// The part of `into` that a file of this size fills from `offset` on.
MutableByteSpan clipped(MutableByteSpan into, std::uint64_t offset, std::uint64_t size) {
  return into.first(std::min<std::uint64_t>(into.size(), size - std::min(size, offset)));
}

/// Any file but a pack comes whole, with the request that shows that it exists.
class DownloadedFile final : public FileReader {
 public:
  explicit DownloadedFile(Bytes bytes) : bytes_(std::move(bytes)) {}

  std::uint64_t size() const override { return bytes_.size(); }
  std::size_t read(std::uint64_t offset, MutableByteSpan into) override {
    into = clipped(into, offset, size());
    if (!into.empty()) std::copy_n(&bytes_[offset], into.size(), into.begin());
    return into.size();
  }

 private:
  Bytes bytes_;
};

class RemoteFile final : public FileReader {
 public:
  RemoteFile(std::shared_ptr<BlockCache::File> cached, std::uint64_t size)
      : cached_(std::move(cached)), size_(size) {}

  std::uint64_t size() const override { return size_; }
  std::size_t read(std::uint64_t offset, MutableByteSpan into) override {
    into = clipped(into, offset, size_);
    return into.empty() ? 0 : cached_->read(offset, into);
  }
  std::size_t read_among_others(std::uint64_t offset, MutableByteSpan into) override {
    into = clipped(into, offset, size_);
    return into.empty() ? 0 : cached_->read_among_others(offset, into);
  }
  void prefetch(std::uint64_t offset, std::uint64_t size) override {
    cached_->prefetch(offset, size);
  }

 private:
  std::shared_ptr<BlockCache::File> cached_;
  std::uint64_t size_;
};

/// A file goes up in one request, which can be repeated and leaves nothing if it is cut off.
class BufferedFile final : public FileWriter {
 public:
  explicit BufferedFile(std::function<void(ByteSpan)> upload) : upload_(std::move(upload)) {}

  void append(ByteSpan bytes) override {
    if (!bytes_.empty()) bytes_.reserve(kLargestPack);
    bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
  }
  void publish() override { upload_(std::exchange(bytes_, {})); }

 private:
  std::function<void(ByteSpan)> upload_;
  Bytes bytes_;
};

class ObjectBackend final : public Backend {
 public:
  ObjectBackend(std::shared_ptr<ObjectStorage> storage, std::chrono::milliseconds patience)
      : storage_(std::move(storage)), location_(storage_->location()), retrier_(patience) {}

  std::string location() const override { return location_; }
  bool is_remote() const override { return true; }
  bool takes_inline_packs() const override { return true; }

  std::unique_ptr<FileWriter> create(const std::string& name) override {
    return std::make_unique<BufferedFile>(
        [this, name](ByteSpan bytes) { change([&] { storage_->put(name, bytes); }); });
  }

  bool put_if_absent(const std::string& name, ByteSpan bytes) override {
    return retrier_.run([&] { return storage_->put_if_absent(name, bytes); });
  }

  void touch(const std::string& name) override { put(name, {}); }

  std::unique_ptr<FileReader> open(const std::string& name) override {
    if (name.starts_with(std::string(kPackFolder) + "/")) {
      const auto size = retrier_.run([&] { return storage_->size(name); });
      return size ? open_sized(name, *size) : nullptr;
    }
    auto bytes = retrier_.run([&] { return storage_->get(name); });
    return bytes ? std::make_unique<DownloadedFile>(std::move(*bytes)) : nullptr;
  }

  std::unique_ptr<FileReader> open_sized(const std::string& name, std::uint64_t size) override {
    const auto from_server = [this, name](std::uint64_t offset, MutableByteSpan into) {
      return retrier_.run([&] { return storage_->read(name, offset, into); });
    };
    return std::make_unique<RemoteFile>(cache_.get().open(name, from_server), size);
  }

  std::vector<std::string> list(const std::string& folder) override {
    return retrier_.run([&] { return storage_->list(folder); });
  }

  void remove(const std::string& name) override {
    change([&] { storage_->remove(name); });
  }

 private:
  void change(const std::function<void()>& request) {
    retrier_.run([&] {
      request();
      return true;
    });
  }

  std::shared_ptr<ObjectStorage> storage_;
  std::string location_;
  Retrier retrier_;
  PerProcess<BlockCache> cache_;
};

}  // namespace

std::shared_ptr<Backend> object_backend(std::shared_ptr<ObjectStorage> storage,
                                        std::chrono::milliseconds patience) {
  return std::make_shared<ObjectBackend>(std::move(storage), patience);
}

}  // namespace tensorcas
