#pragma once

// A manifest says where the objects of one snapshot lie, so that a host can load it without reading
// any pack's table. It is only a hint: gc may move the objects, and every read is checked anyway.
//
// It consists of sections, each stored as one or more pages. The log points at the root section.
// When many ranks saved the snapshot, the root points at further sections for each of them, and at
// a directory that says which rank has a given shard. So a rank reads only what concerns it.

#include "store/format/pack.h"
#include "tensorcas/node.h"
#include "tensorcas/tensor.h"

namespace tensorcas {

/// A node that holds a piece of a section, and where it was written.
struct ManifestPage {
  Address address{};
  Copy copy{};
};
using ManifestPages = std::vector<ManifestPage>;

void put_pages(WireWriter& out, const ManifestPages& pages);
ManifestPages get_pages(WireReader& in);

struct ManifestRow {
  Address address{};
  Location location{};
  /// A long chain would make the manifest larger than the deltas. Its row is stored without the
  /// bases, and comes back with only their packs, whose tables have the rest.
  std::vector<PackId> packs_of_bases{};
};

/// Stands for one box of one sharded storage.
Address shard_key(const Address& sharded, const Box& box);

struct ManifestSection {
  struct Shard {
    Address key;
    Address storage;
  };
  /// Its key is the first word of a shard's key, or of the address of a shard's storage.
  struct DirectoryEntry {
    std::uint64_t key;
    std::uint64_t part;
  };

  std::vector<ManifestRow> rows{};
  std::vector<Shard> shards{};
  std::vector<DirectoryEntry> entries{};
  // Only the root has these two. The entry for a key is in directory[key % directory.size()].
  std::vector<std::vector<ManifestPages>> parts{};
  std::vector<ManifestPages> directory{};

  /// Visits the pages of the sections that this one points at.
  void for_each_page(const std::function<void(ManifestPage&)>& visit);

  Bytes encode() const;
  static ManifestSection decode(ByteSpan bytes);

  std::vector<Node> to_pages() const;
  /// `read` gives the stored bytes of a page. Throws CorruptError if they are malformed.
  static ManifestSection from_pages(const ManifestPages& pages,
                                    const std::function<ByteSpan(const ManifestPage&)>& read);
};

}  // namespace tensorcas
