#pragma once

// A DeltaReader makes a chunk from an earlier version that the caller has already, and so reads
// only the deltas between the two. It is a short cut: whatever fails here is left to an
// ObjectReader, which knows how to deal with damage and with gc.

#include <functional>

#include "store/read/read_session.h"
#include "support/parallel.h"

namespace tensorcas {

/// The way from a chunk that is at hand to one that is wanted.
struct Route {
  struct Step {
    Address address;  ///< Of the chunk that it gives.
    Copy copy;
    ByteSpan stored{};  ///< Empty until it has been read.
  };

  Address start;
  std::uint64_t start_checksum = 0;
  /// In the order of applying them. There is none if the chunk at hand is the wanted one.
  std::vector<Step> steps{};

  std::uint64_t stored_size() const;
};

class DeltaReader {
 public:
  /// Whether the caller has this chunk as a start for the wanted one at that position.
  using Has = std::function<bool(std::size_t position, const Address&)>;

  DeltaReader(const StoreContext& store, ReadSession& session);

  /// For each wanted chunk, the route with the fewest bytes to read, if it has any.
  std::vector<std::optional<Route>> find(std::span<const Address> wanted, const Has& has);

  /// Reads the routes in batches of a bounded size, and calls `use` with the range of each.
  void read(std::span<Route> routes, const std::function<void(IndexRange)>& use);

  /// Applies a route that has been read to the bytes of its start. The result has been checked, and
  /// is valid until the worker's next call. Nothing if the start or a delta was not right.
  std::optional<ByteSpan> decode(const Route& route, ByteSpan start, int worker);
  /// Room for one chunk, which belongs to the worker and which decode() does not use.
  MutableByteSpan scratch(int worker) { return {of(worker).scratch.data(), kChunkSize}; }

 private:
  struct Worker {
    Decoder decoder;
    AlignedBuffer scratch{kChunkSize};
    std::array<AlignedBuffer, 2> results{AlignedBuffer(kChunkSize), AlignedBuffer(kChunkSize)};
  };

  Worker& of(int worker);
  void read_steps(std::span<Route::Step* const> steps, std::byte* memory);

  const StoreContext& store_;
  ReadSession& session_;
  std::vector<std::unique_ptr<Worker>> workers_;
};

}  // namespace tensorcas
