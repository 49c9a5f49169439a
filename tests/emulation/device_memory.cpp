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

constexpr std::size_t kArenaSize = std::size_t{256} << 30;
constexpr std::size_t kPageSize = std::size_t{64} << 10;
constexpr std::size_t kMostGarbage = std::size_t{64} << 20;

std::size_t with_red_zone(std::size_t bytes) { return (bytes / kPageSize + 2) * kPageSize; }

}  // namespace

DeviceMemory::DeviceMemory()
    : arena_(static_cast<char*>(mmap(nullptr, kArenaSize, PROT_NONE,
                                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
  if (arena_ == MAP_FAILED) fault("cannot reserve device memory");
  madvise(arena_, kArenaSize, MADV_HUGEPAGE);  // Opening and closing it then visits fewer pages.
}

void* DeviceMemory::allocate(std::size_t bytes, int device) {
  void* memory = reserve(bytes);
  if (memory != nullptr) map(memory, bytes, device);
  return memory;
}

void* DeviceMemory::reserve(std::size_t bytes) {
  if (bytes > kArenaSize || with_red_zone(bytes) > kArenaSize - used_) return nullptr;
  char* memory = arena_ + used_;
  used_ += with_red_zone(bytes);
  ASAN_POISON_MEMORY_REGION(memory + bytes, with_red_zone(bytes) - bytes);
  return memory;
}

void DeviceMemory::map(void* memory, std::size_t bytes, int device) {
  mprotect(memory, bytes, PROT_READ | PROT_WRITE);
  std::memset(memory, 0xA5, std::min(bytes, kMostGarbage));
  if (open_count_ == 0) mprotect(memory, bytes, PROT_NONE);
  live_[static_cast<char*>(memory)] = {bytes, device};
  live_bytes_ += bytes;
}

bool DeviceMemory::free(void* memory) {
  const auto found = live_.find(static_cast<char*>(memory));
  if (found == live_.end()) return false;
  madvise(memory, found->second.size, MADV_DONTNEED);
  ASAN_POISON_MEMORY_REGION(memory, found->second.size);
  live_bytes_ -= found->second.size;
  live_.erase(found);
  return true;
}

std::size_t DeviceMemory::size_of(const void* allocation) const {
  const auto found = live_.find(static_cast<const char*>(allocation));
  return found != live_.end() ? found->second.size : 0;
}

bool DeviceMemory::contains(const void* memory) const {
  return memory >= arena_ && memory < arena_ + kArenaSize;
}

std::optional<int> DeviceMemory::device_of(const void* memory, std::size_t bytes) const {
  const auto* start = static_cast<const char*>(memory);
  auto next = live_.upper_bound(start);
  if (next == live_.begin()) return std::nullopt;
  const auto& [base, allocation] = *std::prev(next);
  // Only pages that were mapped into one range have no red zone between them.
  const char* end = base + allocation.size;
  for (; next != live_.end() && next->first == end; ++next) end += next->second.size;
  return start + bytes <= end ? std::optional(allocation.device) : std::nullopt;
}

void DeviceMemory::open() {
  if (open_count_++ == 0) mprotect(arena_, used_, PROT_READ | PROT_WRITE);
}

void DeviceMemory::close() {
  if (--open_count_ == 0) mprotect(arena_, used_, PROT_NONE);
}

}  // namespace emulation
