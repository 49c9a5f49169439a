#pragma once

// A PackReader reads objects whose locations are known, decodes them, and checks them against their
// checksums. If that fails, it tries again through the pack's parity. It keeps a few packs open.
// Each thread needs its own.

#include <memory>
#include <set>
#include <vector>
#include "store/codec/batch_codec.h"
#include "store/log/pack_files.h"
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

  /// The stored bytes of a range, valid until the next read. Throws CorruptError if they are gone.
  /// A server is also asked for what lies around them, if that is likely to be wanted next.
  ByteSpan read(const PackId& pack, std::uint64_t offset, std::size_t size, bool with_neighbours);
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

  /// Reads the object, and recomputes its address.
  bool is_sound(const Address& address, Location location);
  /// The packs whose parity it has needed since the last call.
  std::set<PackId> take_mended();

  void close_files() {
    recent_.clear();
    mending_.reset();
    if (bases_) bases_->close_files();
  }

 private:
  /// Null if the pack is missing.
  FileReader* open(const PackId& pack);
  std::optional<ConstBuffer> fetch_base(const Location& location);
  MutableByteSpan room(std::size_t size);
  Fetched decode(const Address& address, const Location& location, ByteSpan stored);
  std::optional<Fetched> mend(const Address& address, const Location& location);

  Backend& backend_;
  std::size_t capacity_ = kLocalRead;
  AlignedBuffer buffer_;
  std::unique_ptr<BatchCodec> codec_ = make_cpu_codec();
  std::vector<std::pair<PackId, std::unique_ptr<FileReader>>> recent_;
  std::unique_ptr<PackReader> bases_;
  std::unique_ptr<MendedPack> mending_;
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
