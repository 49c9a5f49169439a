#pragma once

#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>

#include "store/gpu.h"
#include "support/reach.h"

namespace tensorcas {

/// Keeps what lies between the elements of saved tensors, such as the other columns of a matrix,
/// out of the store. Those bytes become zeros, so strides and sharing stay as they are. It reads a
/// GPU through the hooks, so only the thread that was given those may use it.
class GapEraser {
 public:
  explicit GapEraser(const Hooks& hooks) : hooks_(hooks) {}

  /// Returns a copy on the host in which only the tensors' elements are set. Returns null if the
  /// storage is like that already, as a flat buffer of parameters with padding usually is.
  std::shared_ptr<void> clean_copy(const ConstBuffer& storage, std::span<Layout* const> layouts) {
    const auto fills = [&](const Layout* each) {
      return each->extent() == storage.size && each->is_dense();
    };
    if (std::ranges::any_of(layouts, fills)) return nullptr;
    if (has_empty_gaps(storage, layouts)) return nullptr;

    // Pages that calloc maps take no memory until they are written to.
    const std::shared_ptr<void> copy(std::calloc(storage.size, 1), [](void* p) { std::free(p); });
    if (!copy) throw std::bad_alloc();
    for (ReachWalk walk(layouts, storage.size); walk.advance();) {
      read(storage, walk.reached(), [&](ByteRange range, const std::byte* bytes) {
        std::memcpy(static_cast<std::byte*>(copy.get()) + range.offset, bytes, range.size);
      });
    }
    return copy;
  }

  std::uint64_t downloaded_bytes() const { return downloaded_bytes_; }

 private:
  bool has_empty_gaps(const ConstBuffer& storage, std::span<Layout* const> layouts) {
    bool is_empty = true;
    for (ReachWalk walk(layouts, storage.size); is_empty && walk.advance();) {
      read(storage, walk.gaps(), [&](ByteRange range, const std::byte* bytes) {
        is_empty = is_empty && bytes[0] == std::byte{0} &&
                   std::memcmp(bytes, bytes + 1, range.size - 1) == 0;
      });
    }
    return is_empty;
  }

  /// Passes on the bytes of some ranges of one window.
  template <class Take>
  void read(const ConstBuffer& storage, std::span<const ByteRange> ranges, const Take& take) {
    const auto* base = static_cast<const std::byte*>(storage.data);
    if (storage.device.is_cpu()) {
      for (const ByteRange range : ranges) take(range, base + range.offset);
      return;
    }
    // One copy from a GPU takes about as long to start as to move this much.
    constexpr std::uint64_t kNear = 64 << 10;
    for (std::size_t first = 0, i = 0; i < ranges.size(); ++i) {
      if (i + 1 < ranges.size() && ranges[i + 1].offset - ranges[i].end() < kNear) continue;
      const std::uint64_t begin = ranges[first].offset;
      const std::uint64_t size = ranges[i].end() - begin;
      window_.resize(ReachWalk::kWindowSize);
      const DeviceCopy copy{window_.data(), base + begin, size, storage.device, storage.stream};
      hooks_.copy ? hooks_.copy(copy) : copy_with_cuda(copy);
      downloaded_bytes_ += size;
      for (; first <= i; ++first) take(ranges[first], &window_[ranges[first].offset - begin]);
    }
  }

  const Hooks& hooks_;
  Bytes window_;
  std::uint64_t downloaded_bytes_ = 0;
};

}  // namespace tensorcas
