#pragma once

#include <memory>
#include <vector>

#include "store/index/index.h"

namespace tensorcas {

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
  ByteSpan decode(const Address& address, const Slot& slot, ByteSpan stored);

  ByteSpan fetch(const Address& address, const Copy& copy) {
    return decode(address, copy.slot, read(copy.pack, copy.slot.offset, copy.slot.stored_size));
  }

 private:
  /// Null if the pack is missing.
  FileReader* open(const PackId& pack);

  Backend& backend_;
  Scratchpad buffer_;
  Decoder decoder_;
  std::vector<std::pair<PackId, std::unique_ptr<FileReader>>> recent_;
};

}  // namespace tensorcas
