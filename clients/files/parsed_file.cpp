#include "clients/files/parsed_file.h"

#include <algorithm>

#include "clients/files/archive.h"
#include "clients/files/inflate.h"
#include "clients/pickle/writer.h"
#include "support/text.h"
#include "tensorcas/display.h"
#include "tensorcas/error.h"

namespace tensorcas::files {
namespace {

using namespace std::string_view_literals;

constexpr DTypeNames kDTypes[] = {
    {"float64", 8, "F64", "DoubleStorage"},
    {"float32", 4, "F32", "FloatStorage"},
    {"float16", 2, "F16", "HalfStorage"},
    {"bfloat16", 2, "BF16", "BFloat16Storage"},
    {"int64", 8, "I64", "LongStorage"},
    {"int32", 4, "I32", "IntStorage"},
    {"int16", 2, "I16", "ShortStorage"},
    {"int8", 1, "I8", "CharStorage"},
    {"uint64", 8, "U64", nullptr},
    {"uint32", 4, "U32", nullptr},
    {"uint16", 2, "U16", nullptr},
    {"uint8", 1, "U8", "ByteStorage"},
    {"bool", 1, "BOOL", "BoolStorage"},
    {"complex128", 16, nullptr, "ComplexDoubleStorage"},
    {"complex64", 8, "C64", "ComplexFloatStorage"},
    {"complex32", 4, nullptr, nullptr},
    {"float8_e4m3fn", 1, "F8_E4M3", nullptr},
    {"float8_e5m2", 1, "F8_E5M2", nullptr},
    {"float8_e8m0fnu", 1, "F8_E8M0", nullptr},
    {"float8_e4m3fnuz", 1, "F8_E4M3FNUZ", nullptr},
    {"float8_e5m2fnuz", 1, "F8_E5M2FNUZ", nullptr},
    {"float4_e2m1fn_x2", 1, "F4", nullptr},
    {"qint32", 4, nullptr, "QInt32Storage"},
    {"qint8", 1, nullptr, "QInt8Storage"},
    {"quint8", 1, nullptr, "QUInt8Storage"},
    {"quint4x2", 1, nullptr, "QUInt4x2Storage"},
    {"quint2x4", 1, nullptr, "QUInt2x4Storage"},
};

ParsedFile plain() {
  ParsedFile parsed;
  parsed.make_opaque("it is not a checkpoint in a known format");
  return parsed;
}

ParsedFile read_zip(const File& file) {
  ZipReader zip(file);
  const auto& entries = zip.entries();
  for (const auto& [name, entry] : entries) {
    const std::string folder = name.substr(0, name.find('/') + 1);
    if (name == folder + "data.pkl" &&
        (entries.contains(folder + "version") || entries.contains(folder + ".data/version"))) {
      return read_torch_zip(zip, folder);
    }
  }
  const auto is_npy = [](const auto& each) { return each.first.ends_with(".npy"); };
  if (!entries.empty() && std::ranges::all_of(entries, is_npy)) return read_npz(zip);
  return file.is_part() ? plain() : read_zip_archive(file, zip);  // Archives do not nest.
}

/// What tensorcas leaves for a trainer in the place of a file or in a folder, or left in release
/// 0.1.
bool is_stub(std::string_view head) {
  constexpr std::size_t kFirstNameInZip = 30;
  return (head.starts_with("PK\x03\x04") && head.find("tensorcas-stub/") == kFirstNameInZip) ||
         head.starts_with(R"({"tensorcas-stub": )") || head.starts_with(R"({"tensorcas": "/)");
}

using ReadFormat = ParsedFile (*)(const File&);

/// Goes by the first bytes. Null for a file that is no checkpoint.
ReadFormat reader_for(const File& file) {
  const Bytes bytes = file.read(0, std::min<std::uint64_t>(file.size(), 256));
  const std::string_view head = text_of(bytes);
  if (head.size() > 9 && head[8] == '{' && number_at(bytes, 4, 4) == 0 &&
      "\"} \n\r\t"sv.find(head[9]) != std::string_view::npos) {
    return read_safetensors;
  }
  if (is_stub(head)) {
    throw FormatError(
        "it is a stub that holds no weights, only the name of a checkpoint in a store; back that "
        "store up with `tensorcas push`, or `tensorcas export` the checkpoint");
  }
  // A shard of DCP only begins like an archive: it is many, end to end.
  if (file.path().extension() == ".distcp" && head.starts_with("PK")) return nullptr;
  if (head.starts_with("PK\x03\x04")) return read_zip;
  if (head.starts_with("\x93NUMPY")) return read_npy;
  if (head.starts_with("version https://git-lfs"))
    throw FormatError("it is a git-lfs pointer, not the file itself; run git lfs pull");
  // PyTorch's magic number, pickled in binary or in decimal.
  const bool is_pickled =
      head.starts_with('\x80') &&
      head.substr(0, 24).find("\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19") != std::string_view::npos;
  if (is_pickled || head.starts_with("L119547037146038801333356")) return read_legacy_torch;
  if (!file.is_part() && is_tar_of_checkpoints(file)) return read_tar;
  if (!file.is_part() && starts_like_gzip(head) && is_gzip_of_checkpoints(file)) return read_gzip;

  // A folder may well hold empty files and web pages, but not under these names.
  if (!has_checkpoint_name(file.path())) return nullptr;
  if (head.empty()) throw FormatError("it is empty, so its save or download failed; get it again");
  const std::string_view text =
      head.substr(std::min(head.size(), head.find_first_not_of("\xEF\xBB\xBF \t\r\n")));
  for (const auto start : {"<!DOCTYPE"sv, "<!doctype"sv, "<html"sv, "<HTML"sv, "<?xml"sv}) {
    if (text.starts_with(start))
      throw FormatError(
          "it is an HTML or XML web page, such as a login or error page; download the file again");
  }
  return nullptr;
}

}  // namespace

bool has_checkpoint_name(const fs::path& path) {
  std::string suffix = path.extension();
  for (char& letter : suffix)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  constexpr std::array kSuffixes = {".safetensors"sv, ".pt"sv,  ".pth"sv, ".bin"sv,
                                    ".ckpt"sv,        ".npy"sv, ".npz"sv};
  return std::ranges::count(kSuffixes, suffix) != 0;
}

void check_bounds(const File& file, const ParsedFile& parsed) {
  std::vector<std::pair<std::uint64_t, std::uint64_t>> ranges;
  for (const Segment& each : parsed.segments) {
    if (each.is_inflated || each.size == 0) continue;
    if (each.offset > file.size() || each.size > file.size() - each.offset) throw CutOff();
    ranges.emplace_back(each.offset, each.offset + each.size);
  }
  std::ranges::sort(ranges);
  for (std::size_t i = 1; i < ranges.size(); ++i) {
    if (ranges[i].first < ranges[i - 1].second)
      throw FormatError("it is damaged: two tensors overlap");
  }
  for (const auto& [key, layout, segment, device, has_state, shards] : parsed.tensors) {
    if (!shards.empty()) continue;  // Each was a file of its own, and has passed as that.
    const std::uint64_t size = parsed.segments[segment].size;
    if (layout.extent() > 0 && (layout.offset > size || layout.extent() > size - layout.offset)) {
      throw FormatError("it is damaged: " + quote(to_string(key)) + " reaches past its bytes");
    }
    const auto is_text = [](const auto& part) {
      const auto* text = std::get_if<std::string>(&part);
      return text == nullptr || is_utf8(*text);
    };
    if (!is_utf8(device) || !std::ranges::all_of(key, is_text)) {
      throw FormatError("it is damaged: the key or device of " + quote(to_string(key)) +
                        " is not UTF-8");
    }
  }
}

void ParsedFile::move_into(std::uint64_t offset, const KeyPath& key) {
  for (Segment& segment : segments) {
    segment.offset += offset;
    if (!key.empty()) segment.label.insert(0, to_string(key) + (segment.label.empty() ? "" : "/"));
  }
  for (FileTensor& tensor : tensors) tensor.key.insert(tensor.key.begin(), key.begin(), key.end());
}

void ParsedFile::make_opaque(const std::string& reason) {
  opaque_reason = reason;
  tensors.clear();
  structure = pickle::Writer()
                  .begin()
                  .text("opaque")
                  .text(to_utf8(reason))
                  .end_tuple()
                  .as_persistent_id()
                  .finish();
}

ParsedFile parse_file(const File& file) {
  const ReadFormat read = reader_for(file);
  ParsedFile parsed = read != nullptr ? read(file) : plain();
  check_bounds(file, parsed);
  return parsed;
}

bool may_be_checkpoint(const File& file) { return reader_for(file) != nullptr; }

const DTypeNames* find_dtype(const char* DTypeNames::*column, std::string_view name) {
  for (const DTypeNames& row : kDTypes) {
    if (row.*column != nullptr && name == row.*column) return &row;
  }
  return nullptr;
}

}  // namespace tensorcas::files
