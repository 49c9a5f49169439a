#include "tests/emulation/device_memory.h"

#include <cuda_runtime.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(memory, size)
#endif
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

namespace emulation {
namespace {

constexpr std::size_t kArenaSize = std::size_t{32} << 30;
constexpr std::size_t kPageSize = std::size_t{64} << 10;
constexpr std::size_t kMostGarbage = std::size_t{64} << 20;

std::size_t with_red_zone(std::size_t bytes) { return (bytes / kPageSize + 2) * kPageSize; }

}  // namespace

DeviceMemory::DeviceMemory()
    : arena_(static_cast<char*>(mmap(nullptr, kArenaSize, PROT_NONE,
                                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
  if (arena_ == MAP_FAILED) fault("cannot reserve device memory");
}

void* DeviceMemory::allocate(std::size_t bytes, int device) {
  if (bytes > kArenaSize || with_red_zone(bytes) > kArenaSize - used_) return nullptr;
  char* memory = arena_ + used_;
  used_ += with_red_zone(bytes);
  mprotect(memory, with_red_zone(bytes), PROT_READ | PROT_WRITE);
  std::memset(memory, 0xA5, std::min(bytes, kMostGarbage));
  if (open_count_ == 0) mprotect(memory, with_red_zone(bytes), PROT_NONE);
  ASAN_POISON_MEMORY_REGION(memory + bytes, with_red_zone(bytes) - bytes);
  live_[memory] = {bytes, device};
  live_bytes_ += bytes;
  return memory;
}

bool DeviceMemory::free(void* memory) {
  const auto found = live_.find(static_cast<char*>(memory));
  if (found == live_.end()) return false;
  madvise(memory, with_red_zone(found->second.size), MADV_DONTNEED);
  ASAN_POISON_MEMORY_REGION(memory, found->second.size);
  live_bytes_ -= found->second.size;
  live_.erase(found);
  return true;
}

bool DeviceMemory::contains(const void* memory) const {
  return memory >= arena_ && memory < arena_ + kArenaSize;
}

bool DeviceMemory::is_live(const void* memory, std::size_t bytes, int device) const {
  const auto* start = static_cast<const char*>(memory);
  const auto after = live_.upper_bound(start);
  if (after == live_.begin()) return false;
  const auto& [base, allocation] = *std::prev(after);
  return allocation.device == device && start + bytes <= base + allocation.size;
}

void DeviceMemory::open() {
  if (open_count_++ == 0) mprotect(arena_, used_, PROT_READ | PROT_WRITE);
}

void DeviceMemory::close() {
  if (--open_count_ == 0) mprotect(arena_, used_, PROT_NONE);
}

}  // namespace emulation
