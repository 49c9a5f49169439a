#pragma once

#include <memory>
#include <vector>

#include "store/format/pack.h"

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

/// The same for a failing disk too, for a caller that has another way. There is none to a store
/// that cannot be reached.
template <class Attempt>
auto unless_unreadable(const Attempt& attempt) -> std::optional<decltype(attempt())> {
  try {
    return unless_damaged(attempt);
  } catch (const IoError& error) {
    if (error.code() == ETIMEDOUT) throw;
    return std::nullopt;
  }
}

/// Reads, decodes and checks objects. One for each thread.
class PackReader {
 public:
  /// The best size to read from a disk: a chunk and its small neighbours, within a core's cache.
  static constexpr std::size_t kLocalRead = kChunkSize + kChunkSize / 4;

  explicit PackReader(Backend& backend) : backend_(backend), buffer_(capacity_) {}

  /// The stored bytes of a range, valid until the next read. Throws CorruptError if they are gone.
  ByteSpan read(const PackId& pack, std::uint64_t offset, std::size_t size);
  void prefetch(const PackId& pack, std::uint64_t offset, std::uint64_t size);

  /// The object's bytes, valid until the next call. Throws CorruptError unless they are right.
  /// They may be in `room`, even if they are not.
  ByteSpan decode(const Address& address, const Source& source, ByteSpan stored,
                  std::byte* room = nullptr);

  ByteSpan read(const Copy& copy);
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
  ByteSpan read_with(decltype(&FileReader::read) read, const PackId& pack, std::uint64_t offset,
                     std::size_t size);

  Backend& backend_;
  std::size_t capacity_ = kLocalRead;
  AlignedBuffer buffer_;
  Decoder decoder_;
  std::vector<std::pair<PackId, std::unique_ptr<FileReader>>> recent_;
  std::unique_ptr<PackReader> bases_;
};

/// One for each worker, made when it first needs one.
class PackReaders {
 public:
  PackReaders(Backend& backend, int workers) : backend_(backend), readers_(workers) {}

  PackReader& operator[](int worker) {
    if (!readers_[worker]) readers_[worker] = std::make_unique<PackReader>(backend_);
    return *readers_[worker];
  }

 private:
  Backend& backend_;
  std::vector<std::unique_ptr<PackReader>> readers_;
};

}  // namespace tensorcas
