#pragma once

// A MendedPack reads a pack as it was written, as far as its parity or its twin can undo the
// damage. It is the slow path, for after a checksum has failed. It promises nothing about its
// bytes, so the caller checks them again.

#include "store/format/pack.h"
#include "support/aligned_buffer.h"
#include "tensorcas/backend.h"

namespace tensorcas {

class MendedPack final : public FileReader {
 public:
  /// Null if the pack is missing or has nothing to mend it with. If the size that was written is
  /// not known, it goes by that of the file.
  static std::unique_ptr<MendedPack> open(Backend& backend, const PackId& id,
                                          std::optional<std::uint64_t> size = {});

  std::uint64_t size() const override { return pack_.size; }
  /// It reads the body, and not the parity.
  std::size_t read(std::uint64_t offset, MutableByteSpan into) override;

  const PackId& id() const { return pack_.id; }
  /// Whether anything that it has read so far was damaged.
  bool has_met_damage() const { return has_met_damage_; }
  /// Reads all of the pack, and returns has_met_damage().
  bool scan();
  /// Replaces the file with the mended body and new parity. The caller must know that body to be
  /// right, and must hold a marker, so that gc does not delete the file meanwhile.
  void rewrite();

 private:
  MendedPack(Backend& backend, const PackRef& pack);
  static std::unique_ptr<MendedPack> open_twins(Backend& backend, const PackId& id,
                                                FileReader* file);
  ByteSpan group(std::uint64_t number);

  Backend& backend_;
  PackRef pack_;
  std::uint64_t body_size_;
  std::unique_ptr<FileReader> file_;
  Bytes twin_;  // The sound one of two, if the pack is so small.
  AlignedBuffer data_;
  std::optional<std::uint64_t> group_;
  bool has_met_damage_ = false;
};

/// Calls `read`, but what a disk cannot read on a second try is a CorruptError.
std::size_t read_from_pack(FileReader& file, std::uint64_t offset, MutableByteSpan into,
                           decltype(&FileReader::read) read = &FileReader::read);
/// What is missing, or what the disk cannot read, comes as zeros.
void read_what_is_left(FileReader& file, std::uint64_t offset, MutableByteSpan into);

}  // namespace tensorcas
