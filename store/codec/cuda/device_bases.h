#pragma once

// The chunks that a save leaves on a GPU, for the next one to take deltas from.
//
// Between two saves the library owns none of that memory. It lies in the cache of the caller's
// allocator, among the side stream's blocks, where other streams do not look. So it usually comes
// back unchanged, and yet the allocator frees it as soon as training would run out. Nothing that
// these classes remember is more than a hint: a base counts only once it has been hashed again.

#include <list>
#include <optional>
#include <set>

#include "store/codec/gpu_encoder.h"
#include "store/device/cuda/side_stream.h"
#include "store/device/cuda/stream_work.h"

namespace tensorcas {

/// Blocks of one size, which one save borrows for the side stream. Its device must be current.
class Slabs {
 public:
  /// Returns whether the budget has room for another.
  using MayBorrow = std::function<bool(std::uint64_t bytes)>;

  Slabs(Device device, std::size_t size, bool has_budget, const Hooks& hooks, MayBorrow may_borrow);

  /// Null once there is no more room.
  std::byte* borrow();
  /// Whether the allocator may still hold some that an earlier save had.
  bool may_be_cached() const { return !is_exhausted_ && room_.may_be_cached(); }
  StreamWork& side() { return side_; }

 private:
  std::size_t size_;
  MayBorrow may_borrow_;
  StreamWork side_;
  SideRoom room_;
  bool is_exhausted_ = false;
};

/// What is known of one place in a tensor, and of the base that is kept for it.
struct KeptChunk {
  std::optional<Address> address{};  ///< If the base is in its slab.
  std::uint32_t whole_size = 0;      ///< What the last chunk took that was encoded whole.
  /// If the base is that chunk: how many have been made of it, itself included, and their size.
  std::uint32_t run_length = 0;
  std::uint32_t run_bytes = 0;
  std::uint32_t skips = 0;  ///< Saves to go until a delta is tried again.
};

/// One save's use of the bases. Saves of tensors with the same sizes share theirs.
class DeviceBases {
 public:
  /// Finds a place for as many of the flagged chunks as there is room for.
  DeviceBases(const ChunkMap::Group& group, std::span<const std::uint8_t> flags,
              const GpuEncodeOptions& options, Slabs& slabs);
  DeviceBases(const DeviceBases&) = delete;
  DeviceBases& operator=(const DeviceBases&) = delete;
  /// Leaves what it knows to the next save.
  ~DeviceBases();

  // A chunk's number is its position in the group.

  /// Null if it has none.
  std::byte* place_of(std::size_t chunk) const;
  KeptChunk& kept(std::size_t chunk) { return states_.front().chunks[chunk]; }
  /// Says how large a chunk that had a base came out. The calls come in the order of the chunks.
  void count(std::size_t chunk, std::uint32_t size, std::uint32_t encoded_size);

  /// A slab for another use, or null. If there is no other, it gives up one whose chunks come
  /// before `done` and have gained little from their bases.
  std::byte* take_slab(std::size_t done);

 private:
  struct Slab {
    IndexRange chunks;
    std::byte* memory = nullptr;
    bool gains_little = false;
  };
  /// The tensors of one kind of save, such as a model's or an optimizer's.
  struct State {
    std::uint64_t layout = 0;
    std::vector<Slab> slabs{};
    std::vector<KeptChunk> chunks{};
  };
  struct Place {
    std::uint32_t slab;
    std::uint32_t offset;
  };
  friend void forget_bases(Device device);

  void choose_state(const ChunkMap::Group& group, const GpuEncodeOptions& options);
  void reclaim(const std::vector<Slab*>& wanted);
  /// Returns false if there is no more room.
  bool borrow_one();
  std::byte* take_unused();
  void empty(State& state, Slab& slab);

  Device device_;
  Slabs& slabs_;
  std::list<State> states_;  ///< The most recently saved first.
  std::vector<Place> places_;
  std::vector<std::int64_t> gains_;  ///< For each slab, bytes that this save spared beyond half.

  /// Of the slabs that may hold bases, those that this save must leave alone, and the others.
  std::set<std::byte*> in_use_;
  std::set<std::byte*> stale_;
  /// What it has borrowed: all of it, and what it may overwrite.
  std::set<std::byte*> borrowed_;
  std::vector<std::byte*> unused_;
  std::vector<std::byte*> borrowed_stale_;
};

}  // namespace tensorcas
