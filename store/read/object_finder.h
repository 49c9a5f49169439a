#pragma once

// An ObjectFinder is the Locator that loads and saves use. If the index has not read every pack's
// table, it asks the snapshot's manifest first, and reads only those sections of it that are
// needed. What that does not know, or what gc has moved, it looks up in the index.
//
// It serves one operation, and one thread at a time.

#include <unordered_map>

#include "store/index/indexed_log.h"
#include "store/read/pack_reader.h"

namespace tensorcas {

class ObjectFinder final : public Locator {
 public:
  /// It uses the reader of worker 0, but not in locate().
  ObjectFinder(IndexedLog& log, PackReaders& readers, bool is_remote)
      : log_(log), readers_(readers), is_remote_(is_remote) {}

  std::vector<std::vector<Location>> locate(std::span<const Address> addresses) override;
  bool widen() override;

  /// Says that these nodes are about to be read. If one is a snapshot with a manifest, or a shard
  /// that the manifest knows, it reads the sections that say where their children lie.
  void expect_nodes(std::span<const Address> addresses);

  /// The storage of the shard with exactly this box, if the manifest has one. That spares reading
  /// the bounds of every other rank's shards.
  std::optional<Address> find_shard(const Address& sharded, const Box& box);

 private:
  /// Empty if it cannot be read.
  ManifestSection read_section(const ManifestPages& pages);
  void take(ManifestSection& section);
  void read_parts_with(const Address& key);

  IndexedLog& log_;
  PackReaders& readers_;
  bool is_remote_;
  bool is_wide_ = false;
  std::optional<Address> snapshot_;
  std::vector<std::vector<ManifestPages>> unread_parts_;
  std::vector<ManifestPages> unread_directory_;
  std::unordered_multimap<std::uint64_t, std::uint64_t> directory_;
  std::unordered_map<Address, ManifestRow> rows_;
  std::unordered_map<Address, Address> shards_;
  int unknown_boxes_ = 0;
};

}  // namespace tensorcas
