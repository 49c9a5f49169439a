#pragma once

// A snapshot is what one save stores: tensors under their keys, and the structure around them. This
// header is for front ends that build or read snapshots piece by piece. Most programs need only
// Store::save() and Store::load().

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tensorcas/objects.h"
#include "tensorcas/tensor.h"

namespace tensorcas {

struct Entry {
  KeyPath key{};
  Address tensor{};
  /// Entries with equal numbers shared memory when saved, and only they do after a load.
  std::uint32_t alias_group = 0;
  std::string device{};
};

struct StoredTensor {
  Layout layout{};
  Address storage{};
};

/// Puts a snapshot of storages that the transaction has put, and returns its address. tensors[i]
/// becomes the tensor of entries[i]. Attachments are nodes that it keeps alive for a client.
Address put_snapshot(Transaction& transaction, ByteSpan structure, std::vector<Entry> entries,
                     std::span<const StoredTensor> tensors, std::span<const Address> attachments);

/// A block of a tensor, and the storage that has its elements in row-major order.
struct StoredShard {
  Box box{};
  Address storage{};
};

/// Puts a storage for a row-major tensor, of shards that the transaction has put. Throws
/// InvalidArgumentError unless they hold each element once.
Address put_sharded(Transaction& transaction, const Layout& layout,
                    std::span<const StoredShard> shards);

/// One allocation that a load needs: a range of a storage, and the tensors that lie in it.
struct Region {
  struct Member {
    std::size_t entry = 0;
    Layout layout{};  ///< With its offset counted from the start of the region.
  };

  Address storage{};
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::vector<Member> members{};
};

/// An open snapshot, for front ends that allocate their own tensors: plan(), allocate each region,
/// then reader().read(). It keeps showing the same content if its name is replaced meanwhile. The
/// rules for a Reader apply.
class Snapshot {
 public:
  Snapshot(Reader reader, NameRecord record);

  const NameRecord& record() const { return record_; }
  const std::vector<Entry>& entries() const { return entries_; }
  const std::vector<Address>& attachments() const { return attachments_; }
  Reader& reader() { return reader_; }

  /// The positions 0, 1, 2... of the entries.
  std::vector<std::size_t> all_entries() const;
  /// Those whose tensor is not damaged. It reads them all.
  std::vector<std::size_t> sound_entries();

  /// The bytes given as SaveOptions::structure.
  Bytes structure();
  /// Reads the metadata of the entries at these positions.
  std::vector<StoredTensor> tensors(std::span<const std::size_t> entries);
  /// The smallest regions that hold these entries and keep their sharing.
  std::vector<Region> plan(std::span<const std::size_t> entries);

 private:
  Reader reader_;
  NameRecord record_;
  Address structure_;
  std::vector<Entry> entries_;
  std::vector<Address> attachments_;
};

}  // namespace tensorcas
