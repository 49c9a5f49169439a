#pragma once

// The pack file format: encoded objects, then a checksummed table of them.

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "store/codec/codec.h"
#include "store/posix.h"
#include "tensorcas/address.h"
#include "tensorcas/backend.h"

namespace tensorcas {

using PackId = RandomId;

struct PackRef {
  PackId id{};
  std::uint64_t size = 0;
};

enum class Form : std::uint8_t { kChunk = 0, kNode = 1 };

/// Where in its pack one copy of an object lies, and how to decode and check it.
struct Slot {
  std::uint64_t checksum = 0;
  std::uint32_t offset = 0;
  std::uint32_t stored_size = 0;
  std::uint32_t size = 0;
  Form form = Form::kChunk;
  Codec codec = Codec::kRaw;
  std::uint16_t reserved = 0;
};

struct PackEntry {
  Address address{};
  Slot slot{};
};

std::string pack_file(const PackId& id);

/// Seeded with the address, so that the right bytes of another object fail too.
std::uint64_t object_checksum(const Address& address, ByteSpan decoded);

/// What follows the last object of a pack.
Bytes encode_pack_table(const PackId& id, std::span<const PackEntry> entries);

/// Throws CorruptError if the file is missing, has another size, or its table is damaged.
std::vector<PackEntry> read_pack_table(Backend& backend, const PackRef& pack);

}  // namespace tensorcas
