#pragma once

// Helpers for text: hexadecimal digits, UTF-8, and the wording of error messages. They take any
// bytes. utfcpp does the decoding.

#include <string>
#include <string_view>
#include <vector>

#include "tensorcas/buffer.h"
#include "tensorcas/display.h"

namespace tensorcas {

std::string to_hex(ByteSpan bytes);
/// Returns whether `text` has exactly the digits to fill `bytes`.
bool from_hex(std::string_view text, MutableByteSpan bytes);

bool is_utf8(std::string_view text);

/// Returns any bytes as valid UTF-8, for a receiver such as Python that takes nothing else. Each
/// byte that is not part of a character becomes an escape such as \xff, and the rest is unchanged.
std::string to_utf8(std::string_view bytes);

/// Makes any bytes part of a stored name or key. The format fixes the result, which is that of
/// escape() except that bidirectional controls and line separators stay as they are.
std::string escape_for_name(std::string_view text);

/// The bytes in a size such as "5GB", "1.5 GiB" or "4096". Throws InvalidArgumentError for any
/// other text.
std::uint64_t size_from(std::string_view text);

/// "; did you mean 'a' or 'b'?", or nothing if no candidate is near.
std::string suggest(std::string_view wanted, const std::vector<std::string>& candidates);

}  // namespace tensorcas
