#pragma once

// The last step of a load: a Delivery brings ranges of storages to their places, on the host and on
// GPUs. Ranges that follow each other in one chunk share its decoding. A GPU decodes what it can,
// and the host decodes the rest for it.

#include <map>

#include "store/format/node_kinds.h"
#include "store/read/object_reader.h"
#include "support/progress.h"

namespace tensorcas {

class Delivery {
 public:
  Delivery(const StoreContext& store, ObjectReader& objects, Progress& progress, const Hooks& hooks)
      : store_(store), objects_(objects), progress_(progress), hooks_(hooks) {}

  /// `storage` is the one that the read names. This may deliver what has been added so far.
  void add(const StorageRead& read, const StoredStorage& storage);
  void finish();

 private:
  /// A part of a chunk.
  struct Piece {
    Address chunk;
    std::uint32_t chunk_size;
    std::uint32_t skip;
    bool untouched;
  };
  /// Those for the host, or for one stream of a GPU, as parallel lists.
  struct Pieces {
    std::vector<Piece> sources;
    std::vector<MutableByteSpan> destinations;
  };

  /// Pieces that follow each other in one chunk.
  static std::vector<IndexRange> runs_of(const Pieces& pieces, IndexRange range);
  static std::vector<Address> chunks_of(const Pieces& pieces, std::span<const IndexRange> runs);
  /// Copies each piece of the range to the host memory that `target_of` gives for it.
  void fetch(const Pieces& pieces, IndexRange range,
             const std::function<std::byte*(std::size_t)>& target_of);
  /// Returns the pieces that are left to the host.
  Pieces decode_there(const Pieces& pieces, Device device, Stream stream);
  void send_to_gpu(const Pieces& pieces, Device device, Stream stream);

  const StoreContext& store_;
  ObjectReader& objects_;
  Progress& progress_;
  const Hooks& hooks_;
  std::map<std::pair<Device, Stream>, Pieces> places_;
};

}  // namespace tensorcas
