#pragma once

// A CountingBackend adds up the bytes that are read through it. It must outlive the files that it
// opens.

#include <atomic>

#include "store/backend/forwarding_backend.h"

namespace tensorcas {

class CountingBackend final : public ForwardingBackend {
 public:
  using ForwardingBackend::ForwardingBackend;

  std::unique_ptr<FileReader> open(const std::string& name) override;
  std::unique_ptr<FileReader> open_sized(const std::string& name, std::uint64_t size) override;

  std::uint64_t read_bytes() const { return read_bytes_; }

 private:
  std::atomic<std::uint64_t> read_bytes_ = 0;
};

}  // namespace tensorcas
