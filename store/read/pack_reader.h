#pragma once

// A PackReader reads objects whose locations are known, decodes them, and checks them against their
// checksums. It rebuilds the base of a delta from its chain. If that fails, it tries again through
// the pack's parity. It keeps a few packs open. Each thread needs its own.

#include <memory>
#include <set>
#include <vector>

#include "store/codec/batch_codec.h"
#include "store/device/budget.h"
#include "store/log/pack_files.h"
#include "store/read/small_links.h"
#include "support/unless_damaged.h"

namespace tensorcas {

/// The stored bytes of an object, as they were read from a pack.
struct StoredObject {
  const Address& address;
  const Location& location;
  ByteSpan bytes;
  std::byte* into = nullptr;  ///< Where to decode them, if the caller cares.
};

class PackReader {
 public:
  /// The best size to read from a disk: a chunk and its small neighbours, within a core's cache.
  static constexpr std::size_t kLocalRead = kChunkSize + kChunkSize / 4;

  explicit PackReader(Backend& backend) : backend_(backend), buffer_(capacity_) {}

  /// A server is asked for smaller blocks of such a chain, so that one of each pack fits the cache.
  static bool is_long(const Location& location) { return location.bases.size() > 8; }

  /// The stored bytes of a range, valid until the next read. Throws CorruptError if they are gone.
  /// A server is also asked for what lies around them, if that is likely to be wanted next.
  ByteSpan read(const PackId& pack, std::uint64_t offset, std::size_t size, bool with_neighbours);
  /// A hint that the range will be read soon. A pack that is unreadable is left to that read.
  void prefetch(const PackId& pack, std::uint64_t offset, std::uint64_t size);

  /// Decodes and checks the objects, and reads the bases of those that are deltas.
  void decode(std::span<const StoredObject> objects, const BatchCodec::Take<DecodeResult>& take);

  struct Fetched {
    ByteSpan stored;
    ByteSpan decoded;
  };
  /// Reads one object. Its bytes are valid until the next call. Throws CorruptError unless they are
  /// right.
  Fetched fetch_both(const Address& address, const Location& location);
  ByteSpan fetch(const Address& address, const Location& location) {
    return fetch_both(address, location).decoded;
  }

  /// The same for one copy. If that is a delta, `base` has the bytes of its base.
  Fetched fetch_onto(const Address& address, const Copy& copy, ByteSpan base);
  /// After one of those has thrown CorruptError, the pack that was at fault.
  const PackId& damaged_pack() const { return damaged_pack_; }

  /// Reads the object, and recomputes its address.
  bool is_sound(const Address& address, Location location);
  /// The packs whose parity it has needed since the last call.
  std::set<PackId> take_mended() { return std::exchange(mended_, {}); }

  void close_files() {
    recent_.clear();
    mending_.reset();
  }

 private:
  struct OpenPack {
    PackId id;
    std::unique_ptr<FileReader> file;
    Lease descriptor;
  };

  /// Null if the pack is missing.
  FileReader* open(const PackId& pack);
  void read_into(const PackId& pack, std::uint64_t offset, MutableByteSpan bytes,
                 bool with_neighbours);
  MutableByteSpan room(std::size_t size);
  /// It checks no link that is not suspect, since damage shows in the checksum of the last. With
  /// `into`, where the object itself is to be decoded, it works there if it can. `at_hand` is
  /// empty, or has the stored bytes of each base that has been read already, and null for the
  /// others.
  ByteSpan rebuild_base(const Location& location, std::byte* into = nullptr,
                        std::span<const std::byte* const> at_hand = {});
  /// Null unless the objects have chains that are worth it.
  const SmallLinks* read_small_links(std::span<const StoredObject> objects);
  /// It checks each link, and mends what it can.
  ByteSpan rebuild_base_with_care(const Location& location);
  Fetched decode(const Address& address, const Copy& copy, ByteSpan stored, ByteSpan base);
  std::optional<Fetched> mend(const Address& address, const Copy& copy, ByteSpan base);

  /// What following a chain needs.
  struct ChainMemory {
    AlignedBuffer stored{kChunkSize};
    AlignedBuffer base{kChunkSize};
    Decoder decoder;
    std::optional<SmallLinks> small_links;
  };
  ChainMemory& chain();

  Backend& backend_;
  std::size_t capacity_ = kLocalRead;
  AlignedBuffer buffer_;
  std::unique_ptr<BatchCodec> codec_ = make_cpu_codec();
  std::unique_ptr<ChainMemory> chain_;
  std::vector<OpenPack> recent_;  // The one that was used last comes last.
  std::unique_ptr<MendedPack> mending_;
  PackId damaged_pack_;
  std::set<PackId> mended_;
};

/// A PackReader for each worker thread, made when that thread first needs it.
class PackReaders {
 public:
  PackReaders(Backend& backend, int workers) : backend_(backend), readers_(workers) {}

  PackReader& operator[](int worker) {
    if (!readers_[worker]) readers_[worker] = std::make_unique<PackReader>(backend_);
    return *readers_[worker];
  }

  /// For when no worker is running.
  std::set<PackId> take_mended();

 private:
  Backend& backend_;
  std::vector<std::unique_ptr<PackReader>> readers_;
};

}  // namespace tensorcas
