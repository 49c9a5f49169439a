#include "support/aligned_buffer.h"

#include <array>
#include <atomic>
#include <cstring>
#include <new>
#include <span>

namespace tensorcas {
namespace {

/// Each allocation starts with its size, in a header as long as the alignment.
constexpr std::size_t kBufferHeader = 64;
constexpr std::align_val_t kBufferAlignment{kBufferHeader};

/// Places for idle allocations. They need no lock, so a forked child can go on using them.
using Shelf = std::span<std::atomic<std::byte*>>;

/// Rounds `size` up to one of the two that are kept: that of a chunk with some slack, and that of a
/// small pack. Under AddressSanitizer none is kept, so that it sees every misuse.
Shelf shelf_for([[maybe_unused]] std::size_t& size) {
#ifndef __SANITIZE_ADDRESS__
  constexpr std::size_t kSmallest = std::size_t{32} << 10;
  constexpr std::size_t kUsual = std::size_t{320} << 10;
  constexpr std::size_t kLargest = std::size_t{1280} << 10;
  static std::array<std::atomic<std::byte*>, 48> usual;
  static std::array<std::atomic<std::byte*>, 4> large;
  if (size < kSmallest || size > kLargest) return {};
  size = size <= kUsual ? kUsual : kLargest;
  return size == kUsual ? Shelf(usual) : large;
#else
  return {};
#endif
}

}  // namespace

AlignedBuffer::AlignedBuffer(std::size_t size) {
  std::byte* allocation = nullptr;
  for (std::atomic<std::byte*>& place : shelf_for(size)) {
    if (place != nullptr) allocation = place.exchange(nullptr);
    if (allocation != nullptr) break;
  }
  if (allocation == nullptr)
    allocation = static_cast<std::byte*>(operator new(kBufferHeader + size, kBufferAlignment));
  std::memcpy(allocation, &size, sizeof size);
  memory_.reset(allocation + kBufferHeader);
}

void AlignedBuffer::Release::operator()(std::byte* memory) const {
  std::byte* allocation = memory - kBufferHeader;
  std::size_t size = 0;
  std::memcpy(&size, allocation, sizeof size);
  for (std::atomic<std::byte*>& place : shelf_for(size)) {
    std::byte* empty = nullptr;
    if (place.compare_exchange_strong(empty, allocation)) return;
  }
  operator delete(allocation, kBufferAlignment);
}

}  // namespace tensorcas
