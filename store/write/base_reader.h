#pragma once

// A BaseReader gives a save the bytes of the chunks that it takes differences from. It reads them
// from the store, unless an earlier asynchronous save has kept them in memory. During such a save
// it also keeps the chunks that the next one will want.

#include "store/write/base_prefetcher.h"
#include "store/write/deduplicator.h"

namespace tensorcas {

/// Between begin() and end(), each worker may call it with its own number.
class BaseReader {
 public:
  BaseReader(const StoreContext& store, Deduplicator& deduplicator)
      : store_(store), deduplicator_(deduplicator), workers_(store.options.threads) {}

  /// `keeps` says whether to use the process's KeptBases, and `most_depth` is what the save gives
  /// to choose_base().
  void begin(bool keeps, std::uint32_t most_depth);
  void end();

  BasePrefetcher& prefetcher() { return prefetcher_; }

  /// Nothing if the chunk cannot be read. The bytes may lie in the worker's PackReader, so they are
  /// valid only until that is used again: by the next read(), or by a look-up in the Deduplicator,
  /// which may scrub what it finds.
  std::optional<ConstBuffer> read(const ParentChunk& chunk, int worker);

  /// Says how an object has been stored. Of its versions, the one that the next save will want is
  /// kept, if that is the object itself or what this worker has read last.
  void keep_next(const PlainObject& object, const Slot& slot, int worker);

 private:
  struct Worker {
    Bytes copy;  // Of a kept chunk.
    Address last_address;
    std::optional<ByteSpan> last_read;
  };

  std::optional<ByteSpan> copy_kept(const ParentChunk& chunk, Bytes& copy);

  const StoreContext& store_;
  Deduplicator& deduplicator_;
  BasePrefetcher prefetcher_{store_};
  std::vector<Worker> workers_;
  bool keeps_ = false;
  std::uint32_t most_depth_ = kMostDepth;
};

}  // namespace tensorcas
