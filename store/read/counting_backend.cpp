#include "store/read/counting_backend.h"

namespace tensorcas {
namespace {

class CountingFile final : public FileReader {
 public:
  CountingFile(std::unique_ptr<FileReader> file, std::atomic<std::uint64_t>& count)
      : file_(std::move(file)), count_(count) {}

  std::uint64_t size() const override { return file_->size(); }
  std::size_t read(std::uint64_t offset, MutableByteSpan into) override {
    return counted(file_->read(offset, into));
  }
  std::size_t read_among_others(std::uint64_t offset, MutableByteSpan into) override {
    return counted(file_->read_among_others(offset, into));
  }
  void prefetch(std::uint64_t offset, std::uint64_t size) override {
    file_->prefetch(offset, size);
  }

 private:
  std::size_t counted(std::size_t size) {
    count_ += size;
    return size;
  }

  std::unique_ptr<FileReader> file_;
  std::atomic<std::uint64_t>& count_;
};

}  // namespace

std::unique_ptr<FileReader> CountingBackend::open(const std::string& name) {
  auto file = ForwardingBackend::open(name);
  return file ? std::make_unique<CountingFile>(std::move(file), read_bytes_) : nullptr;
}

std::unique_ptr<FileReader> CountingBackend::open_sized(const std::string& name,
                                                        std::uint64_t size) {
  auto file = ForwardingBackend::open_sized(name, size);
  return file ? std::make_unique<CountingFile>(std::move(file), read_bytes_) : nullptr;
}

}  // namespace tensorcas
