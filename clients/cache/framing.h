#pragma once

// Reads and writes frames, the encoding of PyTorch's bundles. A frame is a CRC-32 of the rest, and
// then fields. Numbers are big-endian, bytes follow their length, and text is in base64.

#include <string>
#include <string_view>

#include "clients/cache/base64.h"
#include "support/wire.h"

namespace tensorcas::cache {

class FrameWriter {
 public:
  FrameWriter& number(std::uint64_t value);
  FrameWriter& bytes(ByteSpan value);
  FrameWriter& text(std::string_view value) { return bytes(bytes_of(to_base64(bytes_of(value)))); }
  Bytes finish();

 private:
  WireWriter out_;
};

/// Never reads or allocates past its input.
class FrameReader {
 public:
  /// Throws CorruptError if the checksum fails. The rest throw FormatError.
  explicit FrameReader(ByteSpan frame);

  std::uint64_t number() { return big_endian(sizeof(std::uint64_t)); }
  ByteSpan bytes() { return take(number()); }
  std::string text() { return string_of(from_base64(text_of(bytes()))); }
  bool at_end() const { return rest_.empty(); }
  void expect_end() const;

 private:
  ByteSpan take(std::uint64_t size);
  std::uint64_t big_endian(std::size_t width);

  ByteSpan rest_;
};

}  // namespace tensorcas::cache
