#pragma once

// Finds the checkpoints inside an archive, such as a .nemo or a .pt2 file, so that their tensors
// are stored like any others. Only what lies there uncompressed can be cut out. All the rest, and
// any member that cannot be read, stays in the archive's glue. So compressed tensors are stored in
// both forms: no later version of zlib promises to compress them to the same bytes again.

#include "clients/files/zip.h"

namespace tensorcas::files {

inline constexpr std::uint64_t kTarBlock = 512;

struct ArchiveMember {
  std::string path{};
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  bool is_inflated = false;  ///< As for a Segment.
};

bool is_tar_header(ByteSpan block);
/// The regular files of a tar archive. The last may reach past the end of one that is cut off.
std::vector<ArchiveMember> tar_members(const File& file);

/// Whether the file is a tar archive with a checkpoint in it.
bool is_tar_of_checkpoints(const File& file);
ParsedFile read_tar(const File& file);
/// The same for a tar archive that gzip has compressed. A checkpoint must begin near its start, so
/// that a data set is not inflated for nothing.
bool is_gzip_of_checkpoints(const File& file);
ParsedFile read_gzip(const File& file);
ParsedFile read_zip_archive(const File& file, ZipReader& zip);

/// Reads the tensors that a payload's config in a .pt2 archive describes. Its segments count from
/// the start of the archive. Those that are pickled instead are appended to `pickled`.
ParsedFile read_pt2_payloads(ZipReader& zip, const std::string& config,
                             std::vector<std::string>& pickled);

}  // namespace tensorcas::files
