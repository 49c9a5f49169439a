#include "clients/cache/framing.h"

#include <zlib.h>

#include <utility>

#include "tensorcas/error.h"

namespace tensorcas::cache {
namespace {

std::uint32_t crc_of(ByteSpan bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

void put_big_endian(std::uint64_t value, MutableByteSpan into) {
  for (auto each = into.rbegin(); each != into.rend(); ++each, value >>= 8)
    *each = static_cast<std::byte>(value);
}

}  // namespace

FrameWriter& FrameWriter::number(std::uint64_t value) {
  out_.resize(out_.size() + sizeof value);
  put_big_endian(value, MutableByteSpan(out_).last(sizeof value));
  return *this;
}

FrameWriter& FrameWriter::bytes(ByteSpan value) {
  number(value.size());
  out_.insert(out_.end(), value.begin(), value.end());
  return *this;
}

Bytes FrameWriter::finish() {
  const MutableByteSpan crc = MutableByteSpan(out_).first(sizeof(std::uint32_t));
  put_big_endian(crc_of(ByteSpan(out_).subspan(crc.size())), crc);
  return std::move(out_);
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
