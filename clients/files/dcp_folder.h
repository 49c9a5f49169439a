#pragma once

// Imports the folder that torch.distributed.checkpoint writes, so that it loads as the state dict
// that was saved, with every tensor whole.
//
// Where the shards of a tensor are ranges of its rows, as FSDP's are, it is stored as one storage,
// and the files refer to parts of that. It then has the address that it has in any other snapshot,
// however many ranks saved it. Other shards become a sharded storage.

#include "clients/files/dcp_metadata.h"
#include "clients/files/nested_structures.h"
#include "clients/files/snapshot_builder.h"

namespace tensorcas::files {

class DcpFolder {
 public:
  /// `paths` are those of its files. Throws BadInput if a shard is damaged. A folder that lacks a
  /// shard, or that is beyond this reader, can still be imported, and exported again.
  DcpFolder(fs::path folder, std::span<const std::string> paths);

  /// Whether add_to() adds this file.
  bool has_shard(const std::string& path) const { return shards_.contains(path); }
  /// Adds the shards and uses their tensors, and returns the snapshot's structure.
  Bytes add_to(SnapshotBuilder& builder);

 private:
  struct Shard {
    std::optional<FileVersion> version{};
    ParsedFile parsed{Format::kArchive};  ///< The segments of all its pieces, without tensors.
    SnapshotBuilder::Added added{};
  };
  struct Piece {
    const DcpValue::Piece* place = nullptr;
    ParsedFile parsed{};
    std::size_t first_segment = 0;  ///< Among those of its shard.

    const Layout& layout() const { return parsed.tensors.front().layout; }
    Box box() const { return {place->position, layout().shape}; }
  };
  struct Value {
    DcpValue described{};
    std::vector<Piece> pieces{};
    bool is_in_shards = false;
    std::optional<Address> joined{};
  };

  void read_shards(std::span<const std::string> paths);
  void check(Value& value);
  void give_up(const std::string& reason);
  Segment& segment_of(const Piece& piece);
  void join_rows(SnapshotBuilder& builder);
  Address sharded_storage(const Value& value, SnapshotBuilder& builder);
  Ref use(const Value& value, SnapshotBuilder& builder, NestedStructures& structures);

  fs::path folder_;
  std::vector<Value> values_;
  std::map<std::string, Shard> shards_;
  std::string problem_;  ///< Why it cannot be loaded, if so.
};

}  // namespace tensorcas::files
