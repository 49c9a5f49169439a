#pragma once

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

/// Turns bytes into UTF-8 as Python's "backslashreplace" does: what is UTF-8 stays as it is, and
/// each other byte becomes \xNN.
std::string decode_utf8(std::string_view bytes);

/// Makes any bytes part of a stored name or key. The format fixes the result, which is that of
/// escape() except that bidirectional controls and line separators stay as they are.
std::string escape_for_name(std::string_view text);

/// "; did you mean 'a' or 'b'?", or nothing if no candidate is near.
std::string suggest(std::string_view wanted, const std::vector<std::string>& candidates);

}  // namespace tensorcas
