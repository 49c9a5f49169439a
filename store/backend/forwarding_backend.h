#pragma once

// A ForwardingBackend passes every call on to another back end. It is the base of those that change
// only a few of them.

#include "tensorcas/backend.h"

namespace tensorcas {

class ForwardingBackend : public Backend {
 public:
  explicit ForwardingBackend(std::shared_ptr<Backend> inner) : inner_(std::move(inner)) {}

  std::string location() const override { return inner_->location(); }
  std::unique_ptr<FileWriter> create(const std::string& name) override {
    return inner_->create(name);
  }
  bool put_if_absent(const std::string& name, ByteSpan bytes) override {
    return inner_->put_if_absent(name, bytes);
  }
  std::unique_ptr<FileReader> open(const std::string& name) override { return inner_->open(name); }
  std::unique_ptr<FileReader> open_sized(const std::string& name, std::uint64_t size) override {
    return inner_->open_sized(name, size);
  }
  std::vector<std::string> list(const std::string& folder) override { return inner_->list(folder); }
  void remove(const std::string& name) override { inner_->remove(name); }
  void put_unsynced(const std::string& name, ByteSpan bytes) override {
    inner_->put_unsynced(name, bytes);
  }
  void touch(const std::string& name) override { inner_->touch(name); }
  std::vector<std::string> list_unfinished(const std::string& folder) override {
    return inner_->list_unfinished(folder);
  }
  std::optional<std::uint64_t> free_space() override { return inner_->free_space(); }
  std::optional<DiskUsage> usage() override { return inner_->usage(); }
  bool put_in_place_of(const std::string& donor, const std::string& name, ByteSpan bytes) override {
    return inner_->put_in_place_of(donor, name, bytes);
  }
  bool refresh(const std::string& name) override { return inner_->refresh(name); }
  bool takes_inline_packs() const override { return inner_->takes_inline_packs(); }
  bool is_remote() const override { return inner_->is_remote(); }
  std::chrono::milliseconds lag() const override { return inner_->lag(); }

 private:
  std::shared_ptr<Backend> inner_;
};

}  // namespace tensorcas
