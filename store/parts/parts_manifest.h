#pragma once

// When the parts of a snapshot are joined, a PartsManifest gathers what its manifest needs beyond
// an ordinary one: a section for each part with that part's shards, and the directory that leads to
// them.

#include "store/parts/receipt.h"
#include "store/write/manifest_writer.h"

namespace tensorcas {

class PartsManifest {
 public:
  /// If it is not wanted, every call does nothing.
  explicit PartsManifest(bool is_wanted) : is_wanted_(is_wanted) {}

  void add_part(const Receipt& receipt);
  /// Parts are numbered in the order in which they were added.
  void add_shard(const Address& sharded, const Box& box, const Address& storage, std::size_t part);

  /// Puts those sections, and gives the writer the start of the root.
  void put_into(ManifestWriter& writer);

 private:
  bool is_wanted_;
  ManifestSection root_;
  std::vector<ManifestSection> parts_;
  std::vector<ManifestSection::DirectoryEntry> entries_;
};

}  // namespace tensorcas
