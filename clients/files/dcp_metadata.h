#pragma once

// Reads the file `.metadata` of a torch.distributed.checkpoint folder, which says where each value
// of the state dict lies. It is a pickle, and nothing in it is executed.

#include "clients/files/parsed_file.h"

namespace tensorcas::files {

struct DcpValue {
  /// One `torch.save` within a .distcp file, of the value or of a shard of it.
  struct Piece {
    std::string file{};
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
    std::vector<std::int64_t> position{};  ///< Of a shard within its tensor.
  };

  std::string name{};                                ///< DCP's flat name.
  KeyPath key{};                                     ///< Where it was in the nested state dict.
  std::optional<std::vector<std::int64_t>> shape{};  ///< Nothing unless it is a tensor.
  std::vector<Piece> pieces{};
};

/// Throws FormatError, CorruptError or LimitError for anything that it does not understand.
std::vector<DcpValue> read_dcp_metadata(const File& file);

/// Parses a piece within its file, from the start of which the segments then count.
ParsedFile read_dcp_piece(const File& file, const DcpValue& value, const DcpValue::Piece& piece);

}  // namespace tensorcas::files
