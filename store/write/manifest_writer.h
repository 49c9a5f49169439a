#pragma once

// A ManifestWriter puts the sections of a snapshot's manifest into the packs of a save.
// format/manifest.h says what they are for.

#include "store/write/pack_writer.h"
#include "store/write/reuse_set.h"

namespace tensorcas {

/// For one thread, once the others have finished writing.
class ManifestWriter {
 public:
  ManifestWriter(PackWriter& packs, ReuseSet& reused) : packs_(packs), reused_(reused) {}

  /// Where each object lies that the save has written or reused so far.
  std::vector<ManifestRow> rows();
  ManifestPages put(const ManifestSection& section);

  /// Takes what the parts of a snapshot add to its root section.
  void start_from(ManifestSection root) { root_ = std::move(root); }
  /// Puts the root section. Nothing if that would be too large to be of use.
  std::optional<AddManifest> finish(const Address& snapshot);

 private:
  PackWriter& packs_;
  ReuseSet& reused_;
  ManifestSection root_;
};

}  // namespace tensorcas
