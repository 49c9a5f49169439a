#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <span>
#include <unordered_set>
#include <vector>

#include "store/catalog.h"
#include "store/pack_writer.h"

namespace tensorcas {

/// The objects of one transaction: those it writes, and the stored ones it counts on.
/// An object is *held* once it is either. Thread-safe, except for commit().
class ObjectWriter {
 public:
  explicit ObjectWriter(const Repository& repository);

  /// Holds the objects that the store has. Returns a flag for each address, set if it is missing.
  std::vector<std::uint8_t> missing(std::span<const Address> addresses) {
    return look_up(addresses, false);
  }
  /// Like missing(), but the caller must now write() the missing ones, and nobody else will.
  std::vector<std::uint8_t> claim(std::span<const Address> addresses) {
    return look_up(addresses, true);
  }
  bool holds_all(std::span<const Address> addresses);

  /// `bytes` are private to the caller, and hash to `address`.
  void write(const Address& address, Form form, ByteSpan bytes, Elements elements, int worker);

  std::uint64_t new_chunk_bytes() const { return new_chunk_bytes_; }

  /// Waits until all that was written is durable. Returns its size.
  std::uint64_t flush();
  /// Follows flush(). Throws ConflictError if a held object has vanished.
  void commit(const NameRecord& record);

 private:
  std::vector<std::uint8_t> look_up(std::span<const Address> addresses, bool claim_missing);
  bool rely_on(const PackId& id);
  bool is_whole(const PackRef& pack) const;
  bool is_live(const PackId& id);

  const Repository& repository_;
  PackWriter packs_;
  std::vector<PackRef> written_;
  std::vector<std::unique_ptr<Encoder>> encoders_;
  std::atomic<std::uint64_t> new_chunk_bytes_ = 0;

  std::mutex mutex_;
  Catalog catalog_;
  std::unordered_set<Address> held_;
  /// The stored packs that were asked about: true for those relied on, false for those now gone.
  std::map<PackId, bool> relied_on_;
};

}  // namespace tensorcas
