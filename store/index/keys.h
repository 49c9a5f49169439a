// The keys of the index. Hashes have 16 bytes, and a sequence number counts the names ever set.
//
//   (first)                            the head
//   'b' address                        nothing: a delta needs this base, and no table has it
//   'f' hash(space, folder) ~sequence  nothing: a name within the folder; newest first
//   'm' address                        the pages of that snapshot's manifest
//   'n' hash(space) name NUL hash      the name's ~sequence; in the order of their first bytes
//   'o' hash(space) ~sequence          its NameRecord; newest first
//   'p' pack id                        its PackStatus
//   's' hash(space, folder) ~sequence  as 'f', for the names directly in the folder
//   't' writer tag                     nothing: a rank on this host writes packs with this tag
//   'u' record, pack id                its PackRef: the pack's table has not been read yet
//   'v' record, pack id                as 'u', for a bulk pack that another host wrote
//   (unlinked) address                 its copies
#pragma once

#include <optional>

#include "store/index/errors.h"
#include "support/wire.h"
#include "tensorcas/address.h"

namespace tensorcas {

inline constexpr const char* kTheIndex = "the index";

template <Packed T>
ByteSpan stored_form(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

template <Packed T>
std::string key_of(char prefix, const T& value) {
  return prefix + std::string(text_of(stored_form(value)));
}

/// Numbers that sort as the keys of these addresses do, unless they are equal.
inline std::uint64_t order_of(const Address& address) {
  return __builtin_bswap64(address.first_word());
}

inline ByteSpan required(std::optional<ByteSpan> value) {
  if (!value) throw IndexDamaged("an entry is missing");
  return *value;
}

}  // namespace tensorcas
