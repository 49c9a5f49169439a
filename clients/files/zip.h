#pragma once

// The zip container of `torch.save` and .npz files. zlib inflates entries and computes their CRCs.
// The headers are read and written here, because no packaged library does what is needed:
//
// An import needs the offset of each entry's bytes, to cut the file there, and libzip does not tell
// it. minizip does, but the release in Debian 12 misreads Zip64 sizes, which every entry of 4 GiB
// or more has.
//
// An export must align entries, so that `torch.load` can map them. That takes the offset too, and
// the same minizip writes a wrong count for more than 65,535 entries.

#include <map>

#include "clients/files/parsed_file.h"

namespace tensorcas::files {

/// Reads a zip archive. The file must outlive it. Damage throws FormatError or CorruptError.
class ZipReader {
 public:
  struct Entry {
    std::uint64_t header = 0;  ///< The offset of its local header.
    std::uint64_t stored_size = 0;
    std::uint64_t size = 0;
    std::uint32_t crc = 0;
    std::uint16_t method = 0;
  };

  explicit ZipReader(const File& file);

  const std::map<std::string, Entry>& entries() const { return entries_; }
  /// Where an entry's bytes are, after checking their CRC. A compressed one is inflated first.
  Segment locate(const std::string& name);
  const File& file_of(const Segment& segment) const {
    return segment.is_inflated ? *inflated_ : file_;
  }
  Bytes read(const std::string& name);
  /// The first bytes of a compressed entry, unchecked.
  File inflate_start(const Entry& entry, std::uint64_t most) const;
  const std::shared_ptr<File>& inflated() const { return inflated_; }

 private:
  std::uint64_t offset_of(const Entry& entry) const;
  Segment inflate_entry(const Entry& entry, std::uint64_t offset);

  const File& file_;
  std::map<std::string, Entry> entries_;
  std::shared_ptr<File> inflated_;
  std::uint64_t inflated_size_ = 0;
};

/// Writes an uncompressed archive whose entries start at multiples of 64, as PyTorch's do.
class ZipWriter {
 public:
  explicit ZipWriter(const File& file) : file_(file) {}

  void begin_entry(const std::string& name);
  void append(ByteSpan bytes);
  void add(const std::string& name, ByteSpan bytes) {
    begin_entry(name);
    append(bytes);
  }
  /// Returns the size of the archive.
  std::uint64_t finish();

 private:
  const File& file_;
  std::uint64_t size_ = 0;
  std::vector<std::pair<std::string, ZipReader::Entry>> entries_;
};

}  // namespace tensorcas::files
