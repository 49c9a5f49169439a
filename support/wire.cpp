#include "support/wire.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

namespace tensorcas {

WireWriter& WireWriter::raw(ByteSpan bytes) {
  constexpr std::size_t kUsualSize = 64;  // Growing to that would take four allocations.
  if (bytes_.capacity() == 0) bytes_.reserve(std::max(bytes.size(), kUsualSize));
  bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
  return *this;
}

WireWriter& WireWriter::sized(ByteSpan bytes) { return count(bytes.size()).raw(bytes); }

WireWriter& WireWriter::count(std::size_t value) {
  if (value > std::numeric_limits<std::uint32_t>::max()) {
    throw LimitError(fmt::format("a field of {} items is too long to store; split it", value));
  }
  return put(static_cast<std::uint32_t>(value));
}

void WireReader::fail(const char* reason) const {
  throw CorruptError(fmt::format("{} is damaged: {}", what_, reason));
}

void refuse_newer(const std::string& what) {
  throw FormatError(
      fmt::format("the store uses {}, which this version does not know; upgrade tensorcas", what));
}

}  // namespace tensorcas
