#pragma once

// Inflates a zip entry or a gzip file, with zlib.

#include <functional>

#include "clients/files/file.h"

namespace tensorcas::files {

enum class Framing : std::uint8_t { kNone, kGzip };

struct Inflated {
  enum class End : std::uint8_t { kComplete, kOverTheLimit, kCutOff, kDamaged };

  std::uint64_t size = 0;  ///< Of what was written, however it ended.
  End end = End::kComplete;
};

/// Passes on at most `limit` bytes, in order. It throws only if the disk fails, or `write` does.
Inflated inflate_file(const File& deflated, Framing framing, std::uint64_t limit,
                      const std::function<void(std::uint64_t offset, ByteSpan)>& write);

inline bool starts_like_gzip(std::string_view head) { return head.starts_with("\x1f\x8b\x08"); }

}  // namespace tensorcas::files
