#pragma once

// The second step of a save: deciding which objects have to be written.
//
// A write batch *holds* an object once it has either found it in the store or claimed it for
// writing. Each object is claimed once, however many threads and tensors bring it.

#include <mutex>
#include <unordered_set>

#include "store/device/chunk_map.h"
#include "store/index/damage_report.h"
#include "store/read/read_session.h"
#include "store/write/address_table.h"
#include "store/write/object_encoder.h"
#include "store/write/reuse_set.h"
#include "store/write/scrub.h"

namespace tensorcas {

using AddressSet = std::unordered_set<Address>;

/// Returns a flag for each address, which is set if that object would have to be written.
using FindMissing = std::function<std::vector<std::uint8_t>(std::span<const Address>, int worker)>;

/// For chunks that a GPU has hashed, says which must cross the bus: the first with each missing
/// address, unless that is in `chosen` already. It adds their addresses to `chosen`.
std::vector<std::uint8_t> flag_new_chunks(std::span<const ChunkMap::Chunk> chunks, int threads,
                                          const FindMissing& find_missing, AddressSet& chosen);

/// Many threads may use it at once. Each passes its number as `worker`.
class Deduplicator {
 public:
  /// While several threads use this, nobody else may use the log.
  Deduplicator(ReadSession& session, Backend& backend, Reuse reuse, std::uint64_t began_at)
      : log_(session.log),
        readers_(session.readers),
        reuse_(reuse),
        reused_(log_, session.finder, backend, began_at) {}

  /// Holds the objects that the store has. Returns a flag for each address, set if it is missing.
  std::vector<std::uint8_t> missing(std::span<const Address> addresses, int worker) {
    return look_up(addresses, false, worker);
  }
  /// Like missing(), but the caller must now write the flagged ones, and nobody else will.
  std::vector<std::uint8_t> claim(std::span<const Address> addresses, int worker) {
    return look_up(addresses, true, worker);
  }
  bool holds_all(std::span<const Address> addresses);

  bool verifies() const { return reuse_ == Reuse::kVerified; }
  /// A way to read a stored object, which this does not hold.
  std::optional<Location> find(const Address& address);
  /// Finds a stored chunk for `child` to be a delta of. Nothing if it cannot or must not be one.
  std::optional<ParentChunk> find_parent(const Address& parent, const Address& child);
  /// Says that a new delta depends on this chunk.
  void reuse_base(const ParentChunk& base);
  /// Whether a base has to be read even if its bytes are known, to see that it is undamaged.
  bool is_due(const ParentChunk& base);
  /// Nothing if it cannot be read. If that is for damage, the commit reports it.
  std::optional<ByteSpan> read_base(const ParentChunk& base, int worker) {
    return read(base.address, base.location, worker);
  }
  /// Reads a stored object to see whether it is undamaged.
  bool is_sound(const Address& address, const Location& location, int worker) {
    return read(address, location, worker).has_value();
  }

  // The rest are for one thread alone, as a commit is.
  void set_scrub(const Scrub& scrub) { scrub_ = scrub; }
  void hold(std::span<const Address> objects) {
    for (const Address& each : objects) held_.insert(each);
  }
  ReuseSet& reused() { return reused_; }
  DamageReport& damage() {
    damage_.add(readers_.take_mended());
    return damage_;
  }

 private:
  /// `scrubbed` is the copy in the chain whose turn counts. The caller holds the lock.
  bool must_be_read(const Location& location, const Copy& scrubbed) const;
  std::optional<ByteSpan> read(const Address& address, const Location& location, int worker);
  std::vector<std::uint8_t> look_up(std::span<const Address> addresses, bool claim_missing,
                                    int worker);

  IndexedLog& log_;
  PackReaders& readers_;
  Reuse reuse_;
  Scrub scrub_;
  std::mutex mutex_;  // Guards the log and all that follows.
  ReuseSet reused_;
  DamageReport damage_;
  AddressTable held_;
};

}  // namespace tensorcas
