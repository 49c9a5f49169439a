#include "store/follow/download_once.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

#include "store/backend/file_names.h"
#include "store/backend/forwarding_backend.h"

namespace tensorcas {
namespace {

constexpr std::uint64_t kMostKeptBytes = std::uint64_t{32} << 20;
/// A larger range is data, which is read only once anyway.
constexpr std::uint64_t kLargestKeptRange = std::uint64_t{2} << 20;
constexpr int kMissesBeforeReadingAhead = 8;

/// What has been downloaded of all files. Any thread may use it.
class Downloads {
 public:
  bool has_room_for(std::uint64_t size) const {
    return size <= kLargestKeptRange && kept_ + size <= kMostKeptBytes;
  }

  void keep(const std::string& name, std::uint64_t offset, ByteSpan bytes) {
    const std::lock_guard lock(mutex_);
    if (!has_room_for(bytes.size())) return;
    kept_ += bytes.size();
    files_[name].ranges.emplace_back(offset, Bytes(bytes.begin(), bytes.end()));
  }

  /// Fills both ends of the range as far as it can, and returns what is left in between.
  MutableByteSpan fill_ends(const std::string& name, std::uint64_t& offset, MutableByteSpan rest) {
    const std::lock_guard lock(mutex_);
    for (std::size_t before = 0; !rest.empty() && rest.size() != before;) {
      before = rest.size();
      for (const auto& [start, bytes] : files_[name].ranges) {
        const std::uint64_t begin = std::max(start, offset);
        const std::uint64_t end = std::min(start + bytes.size(), offset + rest.size());
        if (begin >= end || (begin != offset && end != offset + rest.size())) continue;
        std::copy_n(&bytes[begin - start], end - begin, &rest[begin - offset]);
        rest = begin == offset ? rest.subspan(end - begin) : rest.first(begin - offset);
        if (begin == offset) offset = end;
      }
    }
    return rest;
  }

  bool has_missed_often(const std::string& name) {
    const std::lock_guard lock(mutex_);
    return ++files_[name].misses > kMissesBeforeReadingAhead;
  }

  void note_size(const std::string& name, std::uint64_t size) {
    const std::lock_guard lock(mutex_);
    files_[name].size = size;
  }
  std::optional<std::uint64_t> size_of(const std::string& name) {
    const std::lock_guard lock(mutex_);
    return files_[name].size;
  }

 private:
  struct File {
    std::vector<std::pair<std::uint64_t, Bytes>> ranges;
    std::optional<std::uint64_t> size;
    int misses = 0;
  };

  std::mutex mutex_;
  std::map<std::string, File> files_;
  std::atomic<std::uint64_t> kept_ = 0;
};

class KeptFile final : public FileReader {
 public:
  KeptFile(Downloads& downloads, std::string name, std::unique_ptr<FileReader> file)
      : downloads_(downloads), name_(std::move(name)), file_(std::move(file)) {}

  std::uint64_t size() const override { return file_->size(); }
  std::size_t read(std::uint64_t offset, MutableByteSpan into) override {
    return read(offset, into, false);
  }
  std::size_t read_among_others(std::uint64_t offset, MutableByteSpan into) override {
    return read(offset, into, true);
  }
  void prefetch(std::uint64_t offset, std::uint64_t size) override {
    if (!downloads_.has_room_for(size)) return file_->prefetch(offset, size);
    Bytes bytes(size);
    read(offset, bytes);
  }

 private:
  std::size_t read(std::uint64_t offset, MutableByteSpan into, bool may_read_ahead) {
    into = into.first(std::min<std::uint64_t>(into.size(), size() - std::min(size(), offset)));
    const MutableByteSpan rest = downloads_.fill_ends(name_, offset, into);
    if (rest.empty()) return into.size();
    const bool reads_ahead = may_read_ahead && downloads_.has_missed_often(name_);
    const std::size_t got =
        reads_ahead ? file_->read_among_others(offset, rest) : file_->read(offset, rest);
    if (!reads_ahead) downloads_.keep(name_, offset, rest.first(got));
    return got == rest.size() ? into.size() : (rest.data() - into.data()) + got;
  }

  Downloads& downloads_;
  std::string name_;
  std::unique_ptr<FileReader> file_;
};

class DownloadOnce final : public ForwardingBackend {
 public:
  using ForwardingBackend::ForwardingBackend;

  /// A record comes whole, and with it the pack that may share its file.
  std::unique_ptr<FileReader> open(const std::string& name) override {
    if (const auto size = downloads_.size_of(name)) return open_sized(name, *size);
    auto file = ForwardingBackend::open(name);
    const std::string folder = name.substr(0, name.find('/'));
    if (!file || (folder != kLogFolder && folder != kSpareLogFolder)) return file;
    auto kept = std::make_unique<KeptFile>(downloads_, name, std::move(file));
    if (downloads_.has_room_for(kept->size())) {
      kept->prefetch(0, kept->size());
      downloads_.note_size(name, kept->size());
    }
    return kept;
  }

  std::unique_ptr<FileReader> open_sized(const std::string& name, std::uint64_t size) override {
    auto file = ForwardingBackend::open_sized(name, size);
    return file ? std::make_unique<KeptFile>(downloads_, name, std::move(file)) : nullptr;
  }

 private:
  Downloads downloads_;
};

}  // namespace

std::shared_ptr<Backend> downloading_once(std::shared_ptr<Backend> remote) {
  return std::make_shared<DownloadOnce>(std::move(remote));
}

}  // namespace tensorcas
