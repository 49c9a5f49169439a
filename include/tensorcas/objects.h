#pragma once

// The layer below snapshots, for clients with their own kinds of node. A Transaction or Reader
// serves one thread at a time, should be short-lived, and must not be used across fork().

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensorcas/address.h"
#include "tensorcas/buffer.h"
#include "tensorcas/node.h"
#include "tensorcas/tensor.h"

namespace tensorcas {

class Patch;
struct ReadSession;
struct StoreContext;

/// A name is any UTF-8 text of 1 to 4096 bytes without NUL. Each client has its own `space`.
struct Name {
  std::string space{};
  std::string text{};
};

/// What a name points at.
struct NameRecord {
  Name name{};
  Address address{};
  std::int64_t saved_at_ns =
      0;  ///< Unix time by the writer's clock, when its checkpoint was saved.
  std::uint64_t logical_bytes = 0;
  std::uint64_t stored_bytes = 0;  ///< What the save added to the store.
  std::string meta = "{}";         ///< A JSON object of at most 64 KiB.
  /// Counts the saves of a run, so that each checks another share of the chunks that it reuses.
  std::uint32_t scrub_turn = 0;
};

/// One commit's worth. Removing a name that does not exist is no error.
struct NameChanges {
  /// Each points at an object that the transaction has put, or at what the name points at already.
  std::vector<NameRecord> set{};
  std::vector<Name> removed{};
};

using FindName = std::function<std::optional<NameRecord>(const Name&)>;
/// Runs again whenever another writer commits first, so what it finds still holds at the commit.
using Decide = std::function<NameChanges(const FindName&)>;

struct StorageSource {
  ConstBuffer buffer{};
  DType dtype{};  ///< Only chooses the codec.
  /// A stored storage whose elements are probably close to these, to encode deltas against.
  std::optional<Address> parent{};
};

/// Provides the bytes of sources[source] from `offset` on. Several threads call it at once.
using FetchBytes =
    std::function<void(std::size_t source, std::uint64_t offset, MutableByteSpan into)>;

/// What a transaction does with an object that the store already has.
enum class Reuse {
  kTrusted,
  kVerified,  ///< Reads it, and writes it again if it is damaged.
};

/// Writes objects, then publishes them under a name. Destroying it before commit() discards them.
class Transaction {
 public:
  Transaction(std::shared_ptr<const StoreContext> store, Hooks hooks, Reuse reuse);
  Transaction(Transaction&&) noexcept;
  Transaction& operator=(Transaction&&) noexcept;
  ~Transaction();

  /// Returns the storages' addresses once it is done with the buffers. If a buffer changes during
  /// the call, the storage holds some mix of old and new bytes, under the address of that mix.
  std::vector<Address> put_storages(std::span<const StorageSource> sources);

  /// For bytes that are not in memory. Only the size of each buffer counts.
  std::vector<Address> put_storages(std::span<const StorageSource> sources,
                                    const FetchBytes& fetch);

  /// Every child must have been put by this transaction. Putting known content again is cheap.
  std::vector<Address> put_nodes(std::span<const Node> nodes);
  Address put_node(const Node& node) { return put_nodes({&node, 1}).front(); }

  /// Bytes of chunks that the store did not have, before encoding.
  std::uint64_t new_bytes() const;

  /// Points the name at `record.address`, durably and atomically, replacing any earlier target.
  /// Returns the record with its time and stored_bytes filled in.
  NameRecord commit(NameRecord record);
  /// Changes several names at once, and fills in their times. If `decide` throws, nothing changes.
  void commit(const Decide& decide);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

/// Asks for `into.size` bytes of a storage, starting at `offset`. One that was saved in shards
/// reads like any other.
struct StorageRead {
  Address storage{};
  std::uint64_t offset = 0;
  MutableBuffer into{};
  /// Set for host memory that was just allocated: it is then faulted in with huge pages, and
  /// after an error may hold anything.
  bool untouched = false;
  /// Set for memory that may hold these bytes already, or those of an earlier checkpoint. Chunks
  /// that match are then skipped, and others are patched. No other read may go to the same memory.
  bool may_be_held = false;
};

/// Asks for a block of a tensor that is stored row-major. It arrives row-major too.
struct BoxRead {
  Address storage{};
  Layout layout{};
  Box box{};
  MutableBuffer into{};
  bool may_be_held = false;  ///< As for a StorageRead.
};

/// Reads objects and checks each against its checksum; throws CorruptError if one is damaged.
class Reader {
 public:
  /// Use Store::reader(). A save passes its own `session` when it reads its parent.
  Reader(std::shared_ptr<const StoreContext> store, Hooks hooks,
         const std::shared_ptr<ReadSession>& session = {});
  Reader(Reader&&) noexcept;
  Reader& operator=(Reader&&) noexcept;
  ~Reader();

  /// Throws NotFoundError, with names that are near, if there is no such name.
  NameRecord resolve(const Name& name);

  std::vector<Node> nodes(std::span<const Address> addresses);
  Node node(const Address& address) { return std::move(nodes({&address, 1}).front()); }

  /// Waits until every buffer is filled, on a GPU too. After an error the buffers hold a mix of
  /// their old bytes and correct new ones.
  void read(std::span<const StorageRead> reads);
  /// Like read(). It touches no shard or chunk that the blocks do not reach.
  void read_boxes(std::span<const BoxRead> reads);
  Bytes read_storage(const Address& storage);

  /// Reads and checks all that these would, and writes nothing. The patch, which is in follow.h,
  /// holds on the host whatever is going to change.
  Patch prepare(std::span<const StorageRead> reads, std::span<const BoxRead> boxes = {});

  /// What it has read from the store's packs so far, as they are stored.
  std::uint64_t read_bytes() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tensorcas
