// .npy and .npz.
#include <algorithm>
#include <charconv>

#include "clients/files/objects.h"
#include "clients/files/zip.h"
#include "clients/pickle/dump.h"

namespace tensorcas::files {
namespace {

/// The text that follows a key of the header, which is a Python dict.
std::string_view value_of(std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(key));
  const std::size_t start =
      colon == std::string_view::npos ? colon : header.find_first_not_of(' ', colon + 1);
  if (start == std::string_view::npos)
    throw FormatError("it is damaged: its NumPy header lacks a field");
  return header.substr(start);
}

std::vector<std::int64_t> shape_in(std::string_view text) {
  std::vector<std::int64_t> shape;
  for (text = text.substr(0, text.find(')'));
       text.find_first_of("0123456789") != std::string_view::npos;) {
    text.remove_prefix(text.find_first_of("0123456789"));
    const auto [end, error] = std::from_chars(text.begin(), text.end(), shape.emplace_back());
    if (error != std::errc()) throw FormatError("it is damaged: a size is impossibly large");
    text = {end, text.end()};
  }
  return shape;
}

/// From such a code as "<f4". Nothing for records and Python objects.
std::optional<DType> dtype_for(std::string_view code) {
  std::uint32_t size = 0;
  if (code.size() < 3 || std::string_view("biufcSUVmM").find(code[1]) == std::string_view::npos)
    return {};
  std::from_chars(code.begin() + 2, code.end(), size);
  if (size == 0 || size >> 24 != 0) return {};
  if (code[1] == 'U') size *= 4;
  const std::string bits = std::to_string(8 * size);
  if (code[0] != '>') {
    if (code[1] == 'b') return DType{"bool", size};
    if (code[1] == 'i') return DType{"int" + bits, size};
    if (code[1] == 'u') return DType{"uint" + bits, size};
    if (code[1] == 'f') return DType{"float" + bits, size};
    if (code[1] == 'c') return DType{"complex" + bits, size};
  }
  return DType{"void" + bits, size};
}

/// Adds the array that `whole` holds. Returns its persistent id, or null if it has no plain dtype.
Ref add_array(const File& file, const Segment& whole, KeyPath key, ParsedFile& parsed,
              Builder& make) {
  const Bytes start = file.read(whole.offset, std::min<std::uint64_t>(whole.size, 12));
  const std::size_t width = number_at(start, 6, 1) == 1 ? 2 : 4;
  const std::uint64_t data = 8 + width + number_at(start, 8, width);
  constexpr std::uint64_t kLongestPlainHeader = 1 << 20;
  if (data > whole.size) throw CutOff();
  if (data > kLongestPlainHeader) return nullptr;
  const Bytes bytes = file.read(whole.offset + 8 + width, data - 8 - width);
  const std::string_view header = text_of(bytes);

  std::string_view code = value_of(header, "'descr'");
  code = code.starts_with('\'') ? code.substr(1, code.find('\'', 1) - 1) : "";
  const std::optional<DType> dtype = dtype_for(code);
  if (!dtype) return nullptr;
  std::vector<std::int64_t> shape = shape_in(value_of(header, "'shape'"));
  const bool is_fortran = value_of(header, "'fortran_order'").starts_with("True");
  if (is_fortran) std::reverse(shape.begin(), shape.end());
  Layout layout = Layout::contiguous(*dtype, std::move(shape));
  if (is_fortran) {
    std::reverse(layout.shape.begin(), layout.shape.end());
    std::reverse(layout.strides.begin(), layout.strides.end());
  }
  if (layout.extent() > whole.size - data) throw CutOff();

  const std::size_t entry = parsed.tensors.size();
  parsed.segments.push_back(
      {whole.offset + data, layout.extent(), *dtype, to_string(key), whole.is_inflated});
  parsed.tensors.push_back({std::move(key), std::move(layout), entry});
  const Ref numpy_dtype = make.call(make.global("numpy", "dtype"), {make(std::string(code))});
  return make.persistent(make.tuple({make("array"), make(entry), numpy_dtype}));
}

void set_structure(ParsedFile& parsed, Ref root) {
  if (root == nullptr)
    return parsed.make_opaque("it holds records or Python objects, for numpy.load");
  parsed.structure = pickle::dump(root, 4, [](Ref object) { return object; });
}

}  // namespace

ParsedFile read_npy(const File& file) {
  ParsedFile parsed{Format::kNumpy};
  pickle::Document document;
  Builder make(document);
  set_structure(parsed, add_array(file, {0, file.size()}, {}, parsed, make));
  return parsed;
}

ParsedFile read_npz(ZipReader& zip) {
  ParsedFile parsed{Format::kNumpy};
  pickle::Document document;
  Builder make(document);
  pickle::Dict arrays;
  bool are_plain = true;
  for (const auto& [name, entry] : zip.entries()) {
    const std::string key = name.substr(0, name.rfind('.'));
    const Segment whole = zip.locate(name);
    arrays.items.emplace_back(make(key), add_array(zip.file_of(whole), whole, {key}, parsed, make));
    are_plain = are_plain && arrays.items.back().second != nullptr;
  }
  parsed.inflated = zip.inflated();
  set_structure(parsed, are_plain ? make(std::move(arrays)) : nullptr);
  return parsed;
}

}  // namespace tensorcas::files
