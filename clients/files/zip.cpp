#include "clients/files/zip.h"

#include <zlib.h>

#include <algorithm>
#include <future>
#include <thread>
#include <utility>

#include "clients/files/inflate.h"
#include "tensorcas/display.h"
#include "tensorcas/error.h"

namespace tensorcas::files {
namespace {

constexpr std::uint32_t kLocalHeader = 0x04034b50;
constexpr std::uint32_t kCentralHeader = 0x02014b50;
constexpr std::uint32_t kEnd = 0x06054b50;
constexpr std::uint32_t kEnd64 = 0x06064b50;
constexpr std::uint32_t kEnd64Locator = 0x07064b50;
constexpr std::uint64_t kInZip64Field = 0xFFFFFFFF;
constexpr std::uint16_t kStored = 0;
constexpr std::uint16_t kDeflated = 8;
constexpr std::uint64_t kLocalHeaderSize = 30;
constexpr std::uint64_t kZipBlock = 1 << 18;

void expect_zip(bool condition) {
  if (!condition) throw FormatError("it is a damaged zip archive; download or copy it again");
}

std::uint32_t crc_after(std::uint32_t crc, ByteSpan bytes) {
  return bytes.empty() ? crc
                       : crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::uint32_t crc_of(const File& file, std::uint64_t offset, std::uint64_t size, unsigned threads) {
  if (threads > 1 && size > 8 * kZipBlock) {
    const std::uint64_t half = size / 2;
    auto first = std::async([&] { return crc_of(file, offset, half, threads / 2); });
    const std::uint32_t second = crc_of(file, offset + half, size - half, threads / 2);
    return crc32_combine(first.get(), second, static_cast<z_off_t>(size - half));
  }
  std::uint32_t crc = 0;
  Bytes block(std::min(size, kZipBlock));
  for (std::uint64_t done = 0; done < size; done += block.size()) {
    block.resize(std::min(size - done, kZipBlock));
    file.read(offset + done, block);
    crc = crc_after(crc, block);
  }
  return crc;
}

Bytes read_directory(const File& file) {
  constexpr std::uint64_t kEndSize = 22;
  const std::uint64_t tail_size = std::min<std::uint64_t>(file.size(), 0xFFFF + kEndSize + 20);
  const Bytes tail = file.read(file.size() - tail_size, tail_size);
  for (std::uint64_t end = tail_size; end >= kEndSize; --end) {
    const std::uint64_t at = end - kEndSize;
    if (number_at(tail, at, 4) != kEnd) continue;
    if (at < 20 || number_at(tail, at - 20, 4) != kEnd64Locator) {
      return file.read(number_at(tail, at + 16, 4), number_at(tail, at + 12, 4));
    }
    const Bytes record = file.read(number_at(tail, at - 12, 8), 56);
    expect_zip(number_at(record, 0, 4) == kEnd64);
    return file.read(number_at(record, 48, 8), number_at(record, 40, 8));
  }
  throw CutOff();
}

void apply_zip64_field(ByteSpan extra, ZipReader::Entry& entry) {
  for (std::uint64_t at = 0; at + 4 <= extra.size(); at += 4 + number_at(extra, at + 2, 2)) {
    if (number_at(extra, at, 2) != 1) continue;
    std::uint64_t next = at + 4;
    for (std::uint64_t* field : {&entry.size, &entry.stored_size, &entry.header}) {
      if (*field == kInZip64Field) *field = number_at(extra, std::exchange(next, next + 8), 8);
    }
    return;
  }
}

/// Numbers with their widths in bytes. They are little-endian, as this machine is.
using Fields = std::initializer_list<std::pair<std::uint64_t, std::size_t>>;

void append_fields(Bytes& out, Fields fields) {
  for (const auto& [value, width] : fields)
    std::ranges::copy(std::as_bytes(std::span(&value, 1)).first(width), std::back_inserter(out));
}

/// The part that the local and the central header share, from the version needed on.
void append_description(Bytes& out, const std::string& name, const ZipReader::Entry& entry,
                        std::size_t extra_size) {
  constexpr std::uint64_t kFirstOfJanuary1980 = 0x21;
  append_fields(out,
                {{45, 2}, {0, 2}, {kStored, 2}, {0, 2}, {kFirstOfJanuary1980, 2}, {entry.crc, 4}});
  append_fields(out, {{kInZip64Field, 4}, {kInZip64Field, 4}, {name.size(), 2}, {extra_size, 2}});
}

Bytes local_header(const std::string& name, const ZipReader::Entry& entry) {
  const std::uint64_t padding = (0 - (entry.header + kLocalHeaderSize + name.size() + 24)) % 64;
  Bytes out;
  append_fields(out, {{kLocalHeader, 4}});
  append_description(out, name, entry, 24 + padding);
  std::ranges::copy(bytes_of(name), std::back_inserter(out));
  append_fields(out,
                {{1, 2}, {16, 2}, {entry.size, 8}, {entry.size, 8}, {0x4246, 2}, {padding, 2}});
  out.resize(out.size() + padding);
  return out;
}

}  // namespace

ZipReader::ZipReader(const File& file) : file_(file) {
  const Bytes directory = read_directory(file);
  for (ByteSpan rest = directory; !rest.empty();) {
    expect_zip(rest.size() >= 46 && number_at(rest, 0, 4) == kCentralHeader);
    const std::uint64_t name_size = number_at(rest, 28, 2);
    const std::uint64_t extra_size = number_at(rest, 30, 2);
    const std::uint64_t total = 46 + name_size + extra_size + number_at(rest, 32, 2);
    expect_zip(total <= rest.size());
    Entry entry{number_at(rest, 42, 4), number_at(rest, 20, 4), number_at(rest, 24, 4),
                static_cast<std::uint32_t>(number_at(rest, 16, 4)),
                static_cast<std::uint16_t>(number_at(rest, 10, 2))};
    apply_zip64_field(rest.subspan(46 + name_size, extra_size), entry);
    entries_[std::string(text_of(rest.subspan(46, name_size)))] = entry;
    rest = rest.subspan(total);
  }
}

std::uint64_t ZipReader::offset_of(const Entry& entry) const {
  const Bytes header = file_.read(entry.header, kLocalHeaderSize);
  expect_zip(number_at(header, 0, 4) == kLocalHeader);
  return entry.header + kLocalHeaderSize + number_at(header, 26, 2) + number_at(header, 28, 2);
}

File ZipReader::inflate_start(const Entry& entry, std::uint64_t most) const {
  const File start = File::temporary();
  const auto write = std::bind_front(&File::write, &start);
  const File stored = file_.part("entry", offset_of(entry), entry.stored_size);
  return start.part("entry", 0, inflate_file(stored, Framing::kNone, most, write).size);
}

Segment ZipReader::locate(const std::string& name) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) throw FormatError("it is damaged: it lacks the part " + quote(name));
  const Entry& entry = found->second;
  const std::uint64_t offset = offset_of(entry);
  if (entry.method != kStored && entry.method != kDeflated) {
    throw FormatError("it is zipped with a method other than deflate; unzip it and zip it again");
  }
  expect_zip(entry.stored_size <= file_.size() &&
             (entry.method != kStored || entry.stored_size == entry.size));
  Segment segment =
      entry.method == kStored ? Segment{offset, entry.size} : inflate_entry(entry, offset);

  // PyTorch writes 0 when its CRCs are switched off.
  const unsigned threads = std::min(std::thread::hardware_concurrency(), 8U);
  if (entry.crc != 0 &&
      crc_of(file_of(segment), segment.offset, segment.size, threads) != entry.crc) {
    throw CorruptError("it is damaged: its part " + quote(name) +
                       " has a wrong CRC; download or copy it again");
  }
  return segment;
}

Bytes ZipReader::read(const std::string& name) {
  const Segment segment = locate(name);
  return file_of(segment).read(segment.offset, segment.size);
}

Segment ZipReader::inflate_entry(const Entry& entry, std::uint64_t offset) {
  if (!inflated_) inflated_ = std::make_shared<File>(File::temporary());
  const auto write = [&](std::uint64_t at, ByteSpan bytes) {
    inflated_->write(inflated_size_ + at, bytes);
  };
  const Inflated result = inflate_file(file_.part("entry", offset, entry.stored_size),
                                       Framing::kNone, entry.size, write);
  expect_zip(result.end == Inflated::End::kComplete && result.size == entry.size);
  return {.offset = std::exchange(inflated_size_, inflated_size_ + entry.size),
          .size = entry.size,
          .is_inflated = true};
}

void ZipWriter::begin_entry(const std::string& name) {
  size_ += local_header(name, entries_.emplace_back(name, ZipReader::Entry{size_}).second).size();
}

void ZipWriter::append(ByteSpan bytes) {
  ZipReader::Entry& entry = entries_.back().second;
  entry.crc = crc_after(entry.crc, bytes);
  entry.size += bytes.size();
  file_.write(std::exchange(size_, size_ + bytes.size()), bytes);
}

std::uint64_t ZipWriter::finish() {
  Bytes out;
  for (const auto& [name, entry] : entries_) {
    file_.write(entry.header, local_header(name, entry));
    append_fields(out, {{kCentralHeader, 4}, {45, 2}});
    append_description(out, name, entry, 28);
    append_fields(out, {{0, 2}, {0, 2}, {0, 2}, {0, 4}, {kInZip64Field, 4}});
    std::ranges::copy(bytes_of(name), std::back_inserter(out));
    append_fields(out, {{1, 2}, {24, 2}, {entry.size, 8}, {entry.size, 8}, {entry.header, 8}});
  }
  const std::uint64_t directory_size = out.size();
  const std::uint64_t count = entries_.size();
  append_fields(out, {{kEnd64, 4},
                      {44, 8},
                      {45, 2},
                      {45, 2},
                      {0, 8},
                      {count, 8},
                      {count, 8},
                      {directory_size, 8},
                      {size_, 8}});
  append_fields(out, {{kEnd64Locator, 4}, {0, 4}, {size_ + directory_size, 8}, {1, 4}});
  const std::uint64_t short_count = std::min<std::uint64_t>(count, 0xFFFF);
  append_fields(out, {{kEnd, 4},
                      {0, 4},
                      {short_count, 2},
                      {short_count, 2},
                      {std::min(directory_size, kInZip64Field), 4},
                      {std::min(size_, kInZip64Field), 4},
                      {0, 2}});
  file_.write(size_, out);
  return size_ + out.size();
}

}  // namespace tensorcas::files
