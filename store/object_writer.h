#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <unordered_set>
#include <vector>

#include "store/object_encoder.h"
#include "store/pack_reader.h"
#include "store/pack_writer.h"
#include "store/reliance.h"
#include "store/suspects.h"

namespace tensorcas {

/// The objects of one transaction: those it writes, and the stored ones it counts on.
/// An object is *held* once it is either. Thread-safe, except for commit().
class ObjectWriter {
 public:
  /// Makes a marker, unless the operation has one already.
  ObjectWriter(const Repository& repository, Reuse reuse, std::shared_ptr<Marker> marker);

  /// Holds the objects that the store has. Returns a flag for each address, set if it is missing.
  std::vector<std::uint8_t> missing(std::span<const Address> addresses, int worker) {
    return look_up(addresses, false, worker);
  }
  /// Like missing(), but the caller must now write() the missing ones, and nobody else will.
  std::vector<std::uint8_t> claim(std::span<const Address> addresses, int worker) {
    return look_up(addresses, true, worker);
  }
  bool holds_all(std::span<const Address> addresses);

  /// `bytes` are private to the caller, and hash to `address`.
  void write(const Address& address, Form form, ByteSpan bytes, Elements elements, int worker);
  /// write() for a chunk that may resemble the stored `parent`. Returns whether it does.
  bool write_after(const Address& parent, const Address& address, ByteSpan bytes, Elements elements,
                   int worker);
  /// write() for another store's copy, which decodes to `bytes`. It stays as it is, unless it is a
  /// delta whose base is not here and sound, or this store does not compress.
  void write_encoded(const EncodedObject& object, ByteSpan bytes, int worker);

  std::uint64_t new_chunk_bytes() const { return new_chunk_bytes_; }

  /// Waits until all that was written is durable. Returns its size.
  std::uint64_t flush();
  /// Follows flush(). Throws ConflictError if a held object has vanished.
  void commit(const std::string& what, const Decide& decide);

 private:
  struct Worker {
    ObjectEncoder encoder;
    PackReader stored;
  };

  std::vector<std::uint8_t> look_up(std::span<const Address> addresses, bool claim_missing,
                                    int worker);
  bool is_sound(const Address& address, int worker);
  Worker& worker_at(int index);
  /// Nothing if the child cannot or must not be a delta of it.
  std::optional<ParentChunk> find_parent(const Address& address, const Address& child);
  void add(const EncodedObject& object);
  bool may_add(const PackRef& pack);

  const Repository& repository_;
  Reuse reuse_;
  Catalog catalog_;
  std::shared_ptr<Marker> marker_;
  PackWriter packs_;
  std::vector<PackRef> written_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::atomic<std::uint64_t> new_chunk_bytes_ = 0;

  std::mutex mutex_;  // Also guards the catalog.
  Reliance reliance_;
  Suspects suspects_;
  std::unordered_set<Address> held_;
};

}  // namespace tensorcas
