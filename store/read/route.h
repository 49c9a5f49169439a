#pragma once

// A Route is the way from a chunk that is at hand to one that is wanted: the deltas between the
// two.

#include <memory>
#include <vector>

#include "kernels/cpu/word_edits.h"
#include "store/format/pack.h"
#include "support/aligned_buffer.h"

namespace tensorcas {

struct Route {
  struct Step {
    Address address;  ///< Of the chunk that it gives.
    Copy copy;
    /// Null until it has been read. It may keep the bytes of other steps alive too.
    std::shared_ptr<const std::byte> stored{};
  };

  Address start;
  std::uint64_t start_checksum = 0;
  /// In the order of applying them. There is none if the chunk at hand is the wanted one.
  std::vector<Step> steps{};

  std::uint64_t stored_size() const;
};

/// The writes that turn `before` into `after`, to which the route has led from there. Gives nothing
/// if they are so many that the whole chunk is quicker to write.
std::optional<std::vector<kernels::WordEdit>> edits_along(const Route& route, ByteSpan before,
                                                          ByteSpan after);

/// A decoder and room for one chunk for each worker thread, made when that thread first needs them.
class RouteDecoders {
 public:
  explicit RouteDecoders(int workers) : workers_(workers) {}

  int count() const { return static_cast<int>(workers_.size()); }
  MutableByteSpan scratch(int worker) { return {of(worker).scratch.data(), kChunkSize}; }

  /// Turns the bytes of the route's start into those of its end. Returns false if the start or a
  /// delta was not right, and the bytes may then be anything.
  bool follow(const Route& route, MutableByteSpan bytes, int worker);

 private:
  struct Worker {
    Decoder decoder;
    AlignedBuffer scratch{kChunkSize};
  };

  Worker& of(int worker);

  std::vector<std::unique_ptr<Worker>> workers_;
};

}  // namespace tensorcas
