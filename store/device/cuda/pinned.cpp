#include "store/device/cuda/pinned.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>

#include "support/posix.h"

namespace tensorcas {
namespace {

/// cudaHostAlloc would fault the pages in on one thread, and hold the driver's lock meanwhile.
std::byte* pin_new_memory(std::size_t size) {
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  const MutableByteSpan bytes(static_cast<std::byte*>(memory), size);
  madvise(memory, size, MADV_DONTFORK);  // fork() would copy every pinned page at once.
  advise_huge_pages(bytes);
  constexpr std::size_t kPageSize = 4096;
  parallel_ranges(size, 4096 * kPageSize, 0, [&](IndexRange range, int /*worker*/) {
    for (std::size_t i = range.begin; i < range.end; i += kPageSize) bytes[i] = {};
  });
  // Where the system refuses to pin it, copies still work. They only make the host wait.
  if (cudaHostRegister(memory, size, cudaHostRegisterPortable) != cudaSuccess) cudaGetLastError();
  return bytes.data();
}

class PinnedPool {
 public:
  static PinnedPool& instance() {
    static auto& pool = *new PerProcess<PinnedPool>;  // Never destroyed: CUDA may be gone by then.
    return pool.get();
  }

  void prepare(std::size_t count, std::size_t size) {
    constexpr std::size_t kMostInACall = std::size_t{1} << 30;  // Some drivers refuse much more.
    std::unique_lock lock(mutex_);
    for (std::size_t lacking = count - std::min(count, idle_[size].size()); lacking > 0;) {
      const std::size_t blocks = std::min(lacking, kMostInACall / size);
      lock.unlock();
      std::byte* memory = pin_new_memory(blocks * size);
      lock.lock();
      for (std::size_t i = 0; i < blocks; ++i) idle_[size].push_back(memory + i * size);
      lacking -= blocks;
    }
  }

  std::shared_ptr<std::byte> acquire(std::size_t size) {
    std::byte* memory = nullptr;
    if (const std::lock_guard lock(mutex_); !idle_[size].empty()) {
      memory = idle_[size].back();
      idle_[size].pop_back();
    }
    return {memory != nullptr ? memory : pin_new_memory(size), [this, size](std::byte* returned) {
              const std::lock_guard lock(mutex_);
              idle_[size].push_back(returned);
            }};
  }

  std::uint64_t idle_bytes() {
    const std::lock_guard lock(mutex_);
    std::uint64_t bytes = 0;
    for (const auto& [size, blocks] : idle_) bytes += size * blocks.size();
    return bytes;
  }

 private:
  std::mutex mutex_;
  std::map<std::size_t, std::vector<std::byte*>> idle_;  ///< By size.
};

}  // namespace

std::shared_ptr<std::byte> pinned_table(std::size_t bytes) {
  // The pool keeps blocks apart by their size, so there should be few sizes.
  return PinnedPool::instance().acquire(std::bit_ceil(std::max<std::size_t>(bytes, 16 << 10)));
}

void PinnedBatch::prepare(std::size_t count, std::size_t batch_size) {
  PinnedPool::instance().prepare(count, memory_size(batch_size));
}

PinnedBatch::PinnedBatch(Device device, std::size_t batch_size)
    : memory_(PinnedPool::instance().acquire(memory_size(batch_size))), copied_(device) {}

std::uint64_t idle_pinned_bytes() { return PinnedPool::instance().idle_bytes(); }

}  // namespace tensorcas
