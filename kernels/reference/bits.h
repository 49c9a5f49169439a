#pragma once

// Strings of bits and little-endian numbers, for the reference's encoder and decoder.

#include <cstdint>

#include "kernels/reference/codec.h"

namespace tensorcas::kernels::reference {

using Bits = std::vector<bool>;

/// The lowest `bits` bits of a value.
inline std::uint64_t low_part(std::uint64_t value, std::uint32_t bits) {
  return bits < 64 ? value & ((std::uint64_t{1} << bits) - 1) : value;
}

inline std::uint64_t number_at(ByteSpan bytes, std::size_t index, std::size_t width) {
  std::uint64_t number = 0;
  for (std::size_t k = 0; k < width; ++k) {
    number |= std::to_integer<std::uint64_t>(bytes[index * width + k]) << 8 * k;
  }
  return number;
}

inline void put_number(Bytes& out, std::uint64_t number, std::size_t width) {
  for (std::size_t k = 0; k < width; ++k) out.push_back(static_cast<std::byte>(number >> 8 * k));
}

inline void put_bytes(Bytes& out, ByteSpan bytes) {
  for (const std::byte each : bytes) out.push_back(each);
}

}  // namespace tensorcas::kernels::reference
