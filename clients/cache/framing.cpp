#include "clients/cache/framing.h"

#include <endian.h>
#include <zlib.h>

#include <utility>

namespace tensorcas::cache {
namespace {

std::uint32_t crc_of(ByteSpan bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace

FrameWriter& FrameWriter::number(std::uint64_t value) {
  out_.put(htobe64(value));
  return *this;
}

FrameWriter& FrameWriter::bytes(ByteSpan value) {
  number(value.size()).out_.raw(value);
  return *this;
}

Bytes FrameWriter::finish() {
  return WireWriter().put(htobe32(crc_of(out_.bytes()))).raw(out_.bytes()).take();
}

FrameReader::FrameReader(ByteSpan frame) : rest_(frame) {
  const std::uint64_t crc = big_endian(sizeof(std::uint32_t));
  if (crc != crc_of(rest_)) {
    throw CorruptError(
        "its checksum fails, so it is damaged or is no compile artifact; get it again");
  }
}

void FrameReader::expect_end() const {
  if (!at_end()) throw FormatError("it is damaged: bytes follow its end");
}

ByteSpan FrameReader::take(std::uint64_t size) {
  if (size > rest_.size()) throw FormatError("it ends early; get it again");
  return std::exchange(rest_, rest_.subspan(size)).first(size);
}

std::uint64_t FrameReader::big_endian(std::size_t width) {
  std::uint64_t value = 0;
  for (const std::byte each : take(width)) value = value << 8 | std::to_integer<unsigned>(each);
  return value;
}

}  // namespace tensorcas::cache
