#pragma once

// These functions view or copy text as bytes, and bytes as text. They do not look at the encoding.

#include <string>
#include <string_view>

#include "tensorcas/buffer.h"

namespace tensorcas {

inline ByteSpan bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string_view text_of(ByteSpan bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline Bytes copy_of(ByteSpan bytes) { return {bytes.begin(), bytes.end()}; }
inline std::string string_of(ByteSpan bytes) { return std::string(text_of(bytes)); }

}  // namespace tensorcas
