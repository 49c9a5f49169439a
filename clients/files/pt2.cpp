// The weights and constants in an archive of `torch.export.save`. Each storage is an entry of raw
// bytes, and a JSON file beside them says which tensors lie in it.

#include "clients/files/archive.h"
#include "support/json.h"
#include "tensorcas/display.h"

namespace tensorcas::files {
namespace {

/// By the numbers of `ScalarType` in torch/_export/serde/schema.py.
DType pt2_dtype(int number) {
  static const std::map<int, std::string> names = {{1, "uint8"},
                                                   {2, "int8"},
                                                   {3, "int16"},
                                                   {4, "int32"},
                                                   {5, "int64"},
                                                   {6, "float16"},
                                                   {7, "float32"},
                                                   {8, "float64"},
                                                   {9, "complex32"},
                                                   {10, "complex64"},
                                                   {11, "complex128"},
                                                   {12, "bool"},
                                                   {13, "bfloat16"},
                                                   {28, "uint16"},
                                                   {29, "float8_e4m3fn"},
                                                   {30, "float8_e5m2"},
                                                   {31, "float8_e4m3fnuz"},
                                                   {32, "float8_e5m2fnuz"},
                                                   {33, "float8_e8m0fnu"},
                                                   {34, "uint32"},
                                                   {35, "uint64"}};
  if (!names.contains(number)) throw FormatError("it has a dtype that is unknown");
  return find_dtype(&DTypeNames::torch, names.at(number))->dtype();
}

Layout pt2_layout(const Json& meta) {
  constexpr int kStrided = 7;
  if (meta.at("layout") != kStrided) throw FormatError("it has a tensor that is not dense");
  Layout layout{pt2_dtype(meta.at("dtype").get<int>())};
  for (const Json& size : meta.at("sizes")) layout.shape.push_back(size.at("as_int"));
  for (const Json& stride : meta.at("strides")) layout.strides.push_back(stride.at("as_int"));
  const auto offset = meta.at("storage_offset").at("as_int").get<std::uint64_t>();
  if (offset >> 56 != 0) throw FormatError("it is damaged: an offset is impossibly large");
  layout.offset = offset * layout.dtype.size;
  return layout;
}

std::string pt2_device(const Json& device) {
  const Json index = device.value("index", Json());
  return device.at("type").get<std::string>() + (index.is_number() ? ":" + index.dump() : "");
}

}  // namespace

ParsedFile read_pt2_payloads(ZipReader& zip, const std::string& config,
                             std::vector<std::string>& pickled) {
  constexpr std::uint64_t kLargestConfig = std::uint64_t{64} << 20;
  if (zip.entries().at(config).size > kLargestConfig) throw LimitError("its config is too large");
  const std::string folder = config.substr(0, config.rfind('/') + 1);
  const Json described = parse_small_json(string_of(zip.read(config)));
  ParsedFile parsed{Format::kArchive};
  std::map<std::string, std::size_t> segments;
  bool has_pickles = false;
  try {
    for (const auto& [key, payload] : described.at("config").items()) {
      const std::string path = folder + payload.at("path_name").get<std::string>();
      if (payload.at("use_pickle").get<bool>()) {
        pickled.push_back(path);
        has_pickles = true;
        continue;
      }
      const Json& meta = payload.at("tensor_meta");
      const Layout layout = pt2_layout(meta);
      const auto [segment, is_new] = segments.try_emplace(path, segments.size());
      if (is_new) {
        const Segment place = zip.locate(path);
        if (place.is_inflated) throw FormatError("its tensors are compressed");
        parsed.segments.push_back({place.offset, place.size, layout.dtype, key});
      }
      parsed.tensors.push_back({{key}, layout, segment->second, pt2_device(meta.at("device"))});
    }
  } catch (const Json::exception&) {
    throw FormatError("its " + quote(config) + " is not a list of tensors");
  }
  if (has_pickles) parsed.make_opaque("it holds tensor subclasses, for torch.export.load");
  return parsed;
}

}  // namespace tensorcas::files
