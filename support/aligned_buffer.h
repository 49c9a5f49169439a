#pragma once

// An AlignedBuffer is uninitialised memory of a fixed size, aligned for SIMD.

#include <cstddef>
#include <memory>
#include <new>

namespace tensorcas {

class AlignedBuffer {
 public:
  explicit AlignedBuffer(std::size_t size)
      : memory_(static_cast<std::byte*>(operator new(size, kAlignment))) {}

  std::byte* data() const { return memory_.get(); }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(std::byte* memory) const { operator delete(memory, kAlignment); }
  };

  std::unique_ptr<std::byte, Free> memory_;
};

}  // namespace tensorcas
