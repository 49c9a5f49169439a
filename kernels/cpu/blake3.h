#pragma once

// This is BLAKE3 on the host, in a fast form and in a plain one that the tests compare it with. Any
// thread may call either.

#include <array>
#include <cstdint>
#include <string_view>

#include "tensorcas/address.h"
#include "tensorcas/buffer.h"

namespace tensorcas::kernels {

using ChainingValue = std::array<std::uint32_t, 8>;

/// The starting state and flags that make BLAKE3 a plain hash or a key derivation.
struct Blake3Mode {
  ChainingValue key;
  std::uint32_t flags;

  static Blake3Mode plain();
  static Blake3Mode derive_key(std::string_view context);
};

Address blake3(ByteSpan input, const Blake3Mode& mode = Blake3Mode::plain(), int threads = 1);

/// The same function written for clarity: one block at a time, no SIMD.
Address blake3_reference(ByteSpan input, const Blake3Mode& mode = Blake3Mode::plain());

}  // namespace tensorcas::kernels
