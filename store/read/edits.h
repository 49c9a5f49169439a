#pragma once

// The contents of a Patch: the writes that it is to make, and what memory must hold for them to
// give the right result.

#include <map>

#include "kernels/cpu/word_edits.h"
#include "store/context/store_context.h"
#include "store/read/follower_cache.h"
#include "store/read/gpu_patching.h"
#include "support/parallel.h"
#include "tensorcas/follow.h"

namespace tensorcas {

/// A chunk that is in the caller's memory.
struct HeldChunk {
  ConstBuffer place;
  Address address;
  std::uint64_t checksum;
};

class Patch::Edits {
 public:
  Edits(const StoreContext& store, const Hooks& hooks);

  void rely_on(const HeldChunk& chunk) { relied_on_.push_back(chunk); }
  /// For a chunk on the host.
  void change(std::byte* chunk, std::vector<kernels::WordEdit> changes) {
    changes_.emplace_back(chunk, std::move(changes));
  }
  /// For a chunk on a GPU, with a route that has been read.
  void follow(const MutableBuffer& chunk, const Route& route) {
    gpu_chunks_.push_back(chunk);
    gpu_routes_.push_back(route);
  }
  /// Fills the buffer from the chunk's byte at `skip` on.
  void overwrite(const MutableBuffer& into, std::shared_ptr<const HostChunk> chunk,
                 std::size_t skip);

  bool fits() const;
  /// Makes the writes, and forgets them.
  void apply();

 private:
  /// Those for the host, or for one stream of a GPU, as parallel lists.
  struct Overwrites {
    std::vector<std::shared_ptr<const std::byte>> sources;
    std::vector<MutableByteSpan> destinations;
  };

  void upload(const Overwrites& overwrites, Device device, Stream stream) const;

  int threads_;
  GpuDecodeOptions gpu_options_;
  Hooks hooks_;
  std::vector<HeldChunk> relied_on_;
  std::vector<std::pair<std::byte*, std::vector<kernels::WordEdit>>> changes_;
  std::map<std::pair<Device, Stream>, Overwrites> overwrites_;
  std::vector<MutableBuffer> gpu_chunks_;
  std::vector<Route> gpu_routes_;
};

/// The threads for work that waits for no server.
inline int computing_threads(const StoreContext& store) {
  return std::min(store.options.threads, thread_count(0));
}

}  // namespace tensorcas
