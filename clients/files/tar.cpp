// The headers of a tar archive, in the forms of POSIX and of GNU. As with zip, an import needs the
// offset of each member's bytes, which a library for reading archives does not tell.

#include <charconv>

#include "clients/files/archive.h"

namespace tensorcas::files {
namespace {

std::string until_nul(std::string_view field) {
  return std::string(field.substr(0, field.find('\0')));
}

/// In octal, or if its first bit is set, in big-endian binary.
std::uint64_t tar_size_in(std::string_view field) {
  std::uint64_t size = 0;
  if (field.front() == '\x80') {
    for (const char byte : field.substr(4)) size = size << 8 | static_cast<unsigned char>(byte);
  } else {
    field.remove_prefix(std::min(field.find_first_not_of(' '), field.size()));
    std::from_chars(field.begin(), field.end(), size, 8);
  }
  return size;
}

/// Each record is "LENGTH key=value\n".
std::map<std::string, std::string> pax_records_in(std::string_view text) {
  std::map<std::string, std::string> records;
  for (std::size_t length = 0; !text.empty(); text.remove_prefix(std::exchange(length, 0))) {
    std::from_chars(text.begin(), text.end(), length);
    const std::size_t space = text.substr(0, length).find(' ');
    const std::size_t equals = text.substr(0, length).find('=');
    if (length > text.size() || space > equals || equals == std::string_view::npos) break;
    records[std::string(text.substr(space + 1, equals - space - 1))] =
        text.substr(equals + 1, length - equals - 2);
  }
  return records;
}

}  // namespace

bool is_tar_header(ByteSpan block) { return text_of(block).substr(257, 5) == "ustar"; }

std::vector<ArchiveMember> tar_members(const File& file) {
  constexpr std::uint64_t kLongestExtension = 1 << 20;
  std::vector<ArchiveMember> members;
  std::map<std::string, std::string> extension;  // What an earlier header says about the next.
  for (std::uint64_t at = 0; at + kTarBlock <= file.size();) {
    const Bytes bytes = file.read(at, kTarBlock);
    const std::string_view header = text_of(bytes);
    if (!is_tar_header(bytes)) break;
    ArchiveMember member{until_nul(header.substr(0, 100)), at + kTarBlock,
                         tar_size_in(header.substr(124, 12))};
    if (header[262] == '\0' && header[345] != '\0')
      member.path.insert(0, until_nul(header.substr(345, 155)) + '/');

    const char kind = header[156];
    if (kind == 'x' || kind == 'L') {
      if (member.size > std::min(kLongestExtension, file.size() - member.offset)) break;
      const std::string text = string_of(file.read(member.offset, member.size));
      if (kind == 'L') extension["path"] = until_nul(text);
      if (kind == 'x') extension = pax_records_in(text);
    } else {
      const std::string& size = extension["size"];
      std::from_chars(size.data(), size.data() + size.size(), member.size);
      if (extension.contains("path")) member.path = extension["path"];
      if (member.path.starts_with("./")) member.path.erase(0, 2);
      if (kind == '0' || kind == '\0') members.push_back(member);
      extension.clear();
    }
    if (member.size > file.size() - member.offset) break;
    at = member.offset + (member.size + kTarBlock - 1) / kTarBlock * kTarBlock;
  }
  return members;
}

}  // namespace tensorcas::files
