#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <unordered_set>
#include <vector>

#include "store/load/pack_reader.h"
#include "store/save/object_encoder.h"
#include "store/save/pack_writer.h"
#include "store/save/reliance.h"
#include "store/suspects.h"

namespace tensorcas {

/// All that another writer needs to commit what one has written.
struct Handover {
  MarkerInfo marker{};
  std::vector<PackRef> written{};
  std::vector<TrustedPack> counted_on{};
};

/// Runs a save again when gc has taken something from under it.
template <class Attempt>
auto despite_conflicts(const Attempt& attempt) {
  constexpr int kAttempts = 3;
  for (int count = 1;; ++count) {
    try {
      return attempt();
    } catch (const ConflictError&) {
      if (count == kAttempts) throw;
    }
  }
}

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

  /// The state that it looks objects up in. Not while other threads use this writer.
  Catalog& catalog() { return catalog_; }
  std::uint64_t new_chunk_bytes() const { return new_chunk_bytes_; }

  /// Waits until all that was written is durable. Returns its size.
  std::uint64_t flush();
  /// Follows flush(). Throws ConflictError if a held object has vanished.
  void commit(const std::string& what, const Decide& decide);

  /// Follows flush(), in the place of commit(). gc spares the packs while marker() lives.
  Handover hand_over(const std::string& what);
  const std::shared_ptr<Marker>& marker() const { return marker_; }
  /// Holds the objects of other writers, which commit() then publishes with its own.
  void take_over(std::span<const Handover> others, std::span<const Address> objects);

 private:
  struct Worker {
    ObjectEncoder encoder;
    PackReader stored;
  };

  std::vector<std::uint8_t> look_up(std::span<const Address> addresses, bool claim_missing,
                                    int worker);
  bool is_sound(const Address& address, int worker);
  Backend& backend() const { return *repository_.backend; }
  Worker& worker_at(int index);
  /// Nothing if the child cannot or must not be a delta of it.
  std::optional<ParentChunk> find_parent(const Address& address, const Address& child);
  void add(const EncodedObject& object);
  void log_broken_packs();
  /// Returns the packs to revive, or throws ConflictError.
  std::vector<PackRef> confirm(const std::string& what);
  /// The first that is missing, if any.
  std::optional<PackRef> find_missing(std::span<const PackRef> packs,
                                      std::chrono::milliseconds lag);

  const Repository& repository_;
  Reuse reuse_;
  Catalog catalog_;
  std::shared_ptr<Marker> marker_;
  PackWriter packs_;
  std::vector<PackRef> written_;
  std::vector<PackRef> others_packs_;
  std::vector<MarkerInfo> others_markers_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::atomic<std::uint64_t> new_chunk_bytes_ = 0;

  std::mutex mutex_;  // Also guards the catalog.
  Reliance reliance_;
  Suspects suspects_;
  std::unordered_set<Address> held_;
};

}  // namespace tensorcas
