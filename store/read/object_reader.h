#pragma once

// An ObjectReader turns addresses into checked bytes. It finds the objects, and reads and decodes
// them on several threads. If one copy fails it tries the others, and it never hands out wrong
// bytes. It serves one operation.

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "store/index/damage_report.h"
#include "store/log/marker.h"
#include "store/read/read_plan.h"
#include "store/read/read_session.h"

namespace tensorcas {

class ObjectReader {
 public:
  /// Where the objects go. Several threads call both, with an index into the addresses.
  struct Receiver {
    /// Gets checked bytes, which are valid during the call.
    std::function<void(std::size_t index, ByteSpan bytes, int worker)> take;
    /// Optional: memory of this size to decode into before the check, or null.
    std::function<std::byte*(std::size_t index, std::size_t size)> room{};
  };

  /// With the `session` of a save, it leaves holding gc back to that save.
  explicit ObjectReader(const StoreContext& store, const Hooks* hooks = nullptr,
                        const std::shared_ptr<ReadSession>& session = {});

  ReadSession& session() const { return *session_; }
  ObjectFinder& finder() { return session_->finder; }

  /// Throws NotFoundError, with names that are near.
  NameRecord resolve(const Name& name) { return resolved_.emplace(log_.resolve(name)); }

  /// Delivers each object once, in any order, or throws CorruptError if one has no sound copy. The
  /// damage that it meets is logged. Returns the size of the objects, and throws LimitError before
  /// it reads any if that would be more than `most_bytes`.
  std::uint64_t fetch(std::span<const Address> addresses, Form form, const Receiver& receiver,
                      std::uint64_t most_bytes = UINT64_MAX);

  // For a caller that decodes and checks chunks itself, and leaves those that fail to fetch().

  /// Where the chunks lie. Those that it does not find are left out.
  std::vector<ReadJob> locate_chunks(std::span<const Address> addresses);
  /// Reads the stored bytes of each job's copy into the room with its index. Returns whether it
  /// could, for each room.
  std::vector<std::uint8_t> read_stored(std::vector<ReadJob> jobs,
                                        std::span<std::byte* const> rooms);

 private:
  /// Returns the objects' size, and leaves in `unknown` the indexes of those that it does not find.
  std::uint64_t locate(std::span<const Address> addresses, Form form, std::vector<ReadJob>& jobs,
                       std::vector<std::size_t>& unknown);
  using ReadRun = std::function<void(const ReadRange&, std::span<const ReadJob>, int worker)>;
  void for_each_read(const ReadPlan& plan, const ReadRun& read);
  /// Appends the index of each job that fails to `failed`.
  void run(const ReadRange& range, std::span<const ReadJob> jobs,
           std::span<const Address> addresses, const Receiver& receiver, int worker,
           std::vector<std::size_t>& failed);
  /// The slow path: tries every copy, then again with a newer index.
  ByteSpan recover(const Address& address, Form form);
  /// A long chain can be put together in more ways than a locator lists. This tries each copy of
  /// each link instead, and notes its results in `rebuilt`.
  using Rebuilt = std::map<std::pair<Address, int>, std::optional<Bytes>>;
  const std::optional<Bytes>& rebuild(const Address& address, int below_depth, Rebuilt& rebuilt);
  bool log_moves_past(std::uint64_t position, std::span<const Location> locations);
  void check_still_named();
  void log_damage();

  const StoreContext& store_;
  const Hooks* hooks_;
  std::shared_ptr<ReadSession> session_;
  IndexedLog& log_ = session_->log;
  PackReaders& readers_ = session_->readers;
  std::optional<Marker> marker_;
  bool has_warned_ = false;
  std::optional<NameRecord> resolved_;
  DamageReport damage_;
  Bytes recovered_;
  bool rebuilt_index_ = false;
};

}  // namespace tensorcas
