#pragma once

#include <climits>

#include "tensorcas/error.h"
#include "tensorcas/object_storage.h"
#include "tests/cpp/support/memory_backend.h"

namespace tensorcas::test {

/// A bucket in memory that counts its requests, and can fail them before or after it has acted.
class Bucket final : public ObjectStorage {
 public:
  std::string location() const override { return "bucket://same-for-all"; }

  std::optional<std::uint64_t> size(const std::string& name) override {
    return request([&] {
      const auto file = files.open(name);
      return file ? std::optional(file->size()) : std::nullopt;
    });
  }
  std::optional<Bytes> get(const std::string& name) override {
    return request([&]() -> std::optional<Bytes> {
      const auto file = files.open(name);
      Bytes bytes(file ? file->size() : 0);
      return file && file->read(0, bytes) == bytes.size() ? std::optional(bytes) : std::nullopt;
    });
  }
  std::size_t read(const std::string& name, std::uint64_t offset, MutableByteSpan into) override {
    return request([&] {
      const auto file = files.open(name);
      return file ? file->read(offset, into) : 0;
    });
  }
  void put(const std::string& name, ByteSpan bytes) override {
    request([&] { return files.put(name, bytes), true; });
  }
  bool put_if_absent(const std::string& name, ByteSpan bytes) override {
    return request([&] { return files.put_if_absent(name, bytes); });
  }
  std::vector<std::string> list(const std::string& folder) override {
    return request([&] { return files.list(folder); });
  }
  void remove(const std::string& name) override {
    request([&] { return files.remove(name), true; });
  }

  MemoryBackend files;
  std::atomic<int> requests = 0;
  std::atomic<int> down_from = INT_MAX;
  std::atomic<bool> loses_a_commits_answer = false;

 private:
  template <class Act>
  std::invoke_result_t<Act> request(const Act& act) {
    if (++requests >= down_from) throw IoError(EAGAIN, "connection refused");
    const bool is_watching = loses_a_commits_answer;
    const std::uint64_t before = is_watching ? files.used_bytes("log/") : 0;
    auto answer = act();
    if (is_watching && files.used_bytes("log/") != before &&
        loses_a_commits_answer.exchange(false)) {
      throw IoError(EAGAIN, "connection reset");
    }
    return answer;
  }
};

}  // namespace tensorcas::test
