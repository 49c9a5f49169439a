#pragma once

// An AlignedBuffer is uninitialised memory of a fixed size, aligned for SIMD. The process keeps a
// few that it has finished with, because faulting in fresh ones would take a quarter of a small
// save.

#include <cstddef>
#include <memory>

namespace tensorcas {

class AlignedBuffer {
 public:
  explicit AlignedBuffer(std::size_t size);

  std::byte* data() const { return memory_.get(); }

 private:
  struct Release {
    void operator()(std::byte* memory) const;
  };

  std::unique_ptr<std::byte, Release> memory_;
};

}  // namespace tensorcas
