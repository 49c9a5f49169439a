#pragma once

#include <memory>
#include <vector>

#include "store/pack.h"

namespace tensorcas {

/// Nothing if the attempt met damage.
template <class Attempt>
auto unless_damaged(const Attempt& attempt) -> std::optional<decltype(attempt())> {
  try {
    return attempt();
  } catch (const CorruptError&) {
    return std::nullopt;
  }
}

/// The same for a failing disk too, for a caller that has another way.
template <class Attempt>
auto unless_unreadable(const Attempt& attempt) -> std::optional<decltype(attempt())> {
  try {
    return unless_damaged(attempt);
  } catch (const IoError&) {
    return std::nullopt;
  }
}

/// Reads, decodes and checks objects. One for each thread.
class PackReader {
 public:
  /// The most that read() returns: a chunk and its small neighbours, within a core's cache.
  static constexpr std::size_t kMaxRead = kChunkSize + kChunkSize / 4;

  explicit PackReader(Backend& backend) : backend_(backend), buffer_(kMaxRead) {}

  /// The stored bytes of a range, valid until the next read. Throws CorruptError if they are gone.
  ByteSpan read(const PackId& pack, std::uint64_t offset, std::size_t size);
  void prefetch(const PackId& pack, std::uint64_t offset, std::uint64_t size);

  /// The object's bytes, valid until the next call. Throws CorruptError unless they are right.
  ByteSpan decode(const Address& address, const Source& source, ByteSpan stored);

  ByteSpan read(const Copy& copy) {
    return read(copy.pack, copy.slot.offset, copy.slot.stored_size);
  }
  ByteSpan fetch(const Address& address, const Source& source) {
    return decode(address, source, read(source.copy));
  }

  /// Reads the object, and recomputes its address.
  bool is_sound(const Address& address, Source source);

  void close_files() {
    recent_.clear();
    if (bases_) bases_->close_files();
  }

 private:
  /// Null if the pack is missing.
  FileReader* open(const PackId& pack);

  Backend& backend_;
  Scratchpad buffer_;
  Decoder decoder_;
  std::vector<std::pair<PackId, std::unique_ptr<FileReader>>> recent_;
  std::unique_ptr<PackReader> bases_;
};

}  // namespace tensorcas
