#pragma once

// The store cuts data into chunks, and knows each chunk by a hash of its bytes, which is its
// address. Equal bytes have equal addresses, and so are stored once.

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <string_view>

namespace tensorcas {

/// Storages are cut into chunks of this size, counted from their first byte.
inline constexpr std::size_t kChunkSize = std::size_t{256} << 10;

constexpr std::uint64_t chunk_count(std::uint64_t bytes) {
  return bytes / kChunkSize + (bytes % kChunkSize == 0 ? 0 : 1);
}

/// A BLAKE3-256 hash: the identity of a chunk or a node on every device and in every release.
struct Address {
  std::array<std::uint8_t, 32> bytes{};

  /// Throws InvalidArgumentError unless `text` is 64 hexadecimal digits.
  static Address from_hex(std::string_view text);
  std::string hex() const;

  std::uint64_t first_word() const {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes.data(), sizeof word);
    return word;
  }

  friend auto operator<=>(const Address&, const Address&) = default;
};

}  // namespace tensorcas

template <>
struct std::hash<tensorcas::Address> {
  std::size_t operator()(const tensorcas::Address& address) const noexcept {
    return address.first_word();
  }
};
