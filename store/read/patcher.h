#pragma once

// A Patcher fills memory that may hold most of what it is to get. It finds out which chunk is in
// each place, skips those that are right, and patches those from which the store has deltas. Only
// the rest is read whole.

#include "store/read/chunk_pieces.h"
#include "store/read/delivery.h"
#include "store/read/delta_reader.h"
#include "store/read/edits.h"

namespace tensorcas {

class Patcher {
 public:
  Patcher(const StoreContext& store, ObjectReader& objects, Progress& progress, const Hooks& hooks);

  /// `storage` is the one that the read names.
  void add(const StorageRead& read, const StoredStorage& storage);

  // Either of these ends its use.

  /// Writes as it goes, in a bounded amount of memory, and passes on what has to be read whole.
  void write(Delivery& rest);
  /// Writes nothing.
  Patch prepare();

 private:
  struct Piece : ChunkPiece {
    /// It is the whole chunk, in memory that may hold a version of it.
    bool may_be_held;
  };
  using Pieces = std::vector<Piece>;
  /// For each of some pieces, the chunk that is in its place, if that is known.
  using Held = std::vector<std::optional<Address>>;

  /// Removes the pieces that it has dealt with from `pieces_`.
  void patch_held_chunks();
  Held remembered() const;
  Held hashed(const std::vector<bool>& chosen);
  std::vector<bool> worth_hashing();
  void patch(const Held& held, bool is_guess);
  /// These two return whether each route has led to its chunk.
  std::vector<std::uint8_t> patch_host(std::span<const MutableBuffer> places,
                                       std::span<Route> routes);
  std::vector<std::uint8_t> patch_gpus(std::span<const MutableBuffer> places,
                                       std::span<Route> routes);

  /// Brings the chunks of all remaining pieces to the host.
  void stage();
  std::vector<std::shared_ptr<const HostChunk>> from_cache(std::span<const Address> wanted);

  const StoreContext& store_;
  ObjectReader& objects_;
  Progress& progress_;
  const Hooks& hooks_;
  FollowerCache* cache_;
  DeltaReader deltas_;
  RouteDecoders decoders_;
  Pieces pieces_;
  std::unique_ptr<Patch::Edits> edits_;
  bool writes_at_once_ = false;
};

}  // namespace tensorcas
