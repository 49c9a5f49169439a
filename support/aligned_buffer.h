#pragma once

#include <cstddef>
#include <memory>
#include <new>

namespace tensorcas {

/// Uninitialised memory of a fixed size, aligned for SIMD.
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
