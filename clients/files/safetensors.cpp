// Reads and writes the safetensors format, and reads the index of a sharded model.
#include <algorithm>

#include "clients/files/convert.h"
#include "clients/files/objects.h"
#include "clients/files/parsed_file.h"
#include "clients/structure/modules.h"
#include "clients/structure/values.h"
#include "support/json.h"
#include "tensorcas/display.h"

namespace tensorcas::files {
namespace {

constexpr std::uint64_t kLargestJson = std::uint64_t{512} << 20;
constexpr const char* kMetadataKey = "__metadata__";

/// A value costs the parser up to a hundred bytes, however few spell it.
void check_json_size(std::string_view text) {
  constexpr int kMaxDepth = 64;
  constexpr std::uint64_t kMaxValues = std::uint64_t{1} << 25;
  int depth = 0;
  std::uint64_t values = 0;
  bool is_in_string = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '\\') ++i;
    if (letter == '"') is_in_string = !is_in_string;
    if (is_in_string) continue;
    const bool opens = letter == '[' || letter == '{';
    if (letter == ']' || letter == '}') --depth;
    if (opens && ++depth > kMaxDepth) throw LimitError("its JSON is nested more than 64 deep");
    if ((opens || letter == ',') && ++values > kMaxValues) {
      throw LimitError("its JSON has more than 33 million values; split it into shards");
    }
  }
}

Json parse_json(const File& file, std::uint64_t offset, std::uint64_t size) {
  if (size > kLargestJson) throw LimitError("its JSON has more than 512 MiB");
  const Bytes bytes = file.read(offset, size);
  check_json_size(text_of(bytes));
  Json value = Json::parse(text_of(bytes), nullptr, /*allow_exceptions=*/false);
  if (!value.is_object()) throw FormatError("it is damaged: its JSON is malformed");
  return value;
}

/// Safetensors counts these in halves of a byte, and PyTorch in bytes.
bool is_paired(const DType& dtype) { return dtype.name == "float4_e2m1fn_x2"; }

struct Named {
  std::set<std::string> keys{};
  std::vector<NamedTensor> in_order{};
};

/// A module's `state_dict()` leaves the attributes of its tensors behind, and so does this.
void collect_tensors(Ref object, const std::string& key, Named& named, bool is_in_module = false) {
  const auto refuse = [&](const std::string& problem) {
    throw FormatError(
        (key.empty() ? "it " : "its " + quote(key) + " ") + problem +
        ", which safetensors cannot hold; export it as .pt, or only a part with --key "
        "(key=)");
  };
  if (const auto reference = reference_in(object)) {
    if (reference->kind == "storage") refuse("is a storage");
    const Ref state = tensor_state_of(object);
    if (state != nullptr && !is_in_module && !children_of(state).empty())
      refuse("is a tensor with attributes");
    if (key.empty()) refuse("is a tensor without a key");
    if (key == kMetadataKey || !named.keys.insert(key).second) refuse("is a key that is taken");
    named.in_order.push_back({key, reference->entry});
    return;
  }
  if (!is_in_module && structure::is_module(object)) {
    for (const auto& [name, tensor] : structure::state_of_module(object))
      collect_tensors(tensor, (key.empty() ? "" : key + ".") += name, named, /*is_in_module=*/true);
    return;
  }
  if (as<pickle::Cycle>(object) != nullptr) refuse("refers back to what holds it");
  const auto* dict = as<pickle::Dict>(object);
  if (callee_of(object) == "collections.OrderedDict")
    dict = &must_be<pickle::Call>(object).assigned;
  const auto children = children_of(object);
  if (dict == nullptr && (children.empty() || as<pickle::Call>(object) != nullptr))
    refuse("is not a dense tensor");
  if (!std::ranges::all_of(children, &structure::Child::has_plain_key))
    refuse("has a key that is not text");
  for (const auto& [part, child, pickled_part] : children) {
    collect_tensors(child, (key.empty() ? "" : key + ".") + to_string({part}), named);
  }
}

}  // namespace

ParsedFile read_safetensors(const File& file) {
  const std::uint64_t header_size = number_at(file.read(0, 8), 0, 8);
  if (header_size > file.size() - 8) throw CutOff();
  const Json header = parse_json(file, 8, header_size);
  ParsedFile parsed{Format::kSafetensors};
  std::string unloadable;
  for (const auto& [key, value] : header.items()) {
    if (key == kMetadataKey) continue;
    const auto refuse = [&, &key = key] {
      throw FormatError("it is damaged: its header describes " + quote(key) + " wrongly");
    };
    try {
      const auto [begin, end] = value.at("data_offsets").get<std::array<std::uint64_t, 2>>();
      if (begin > end) refuse();
      if (end > file.size() - 8 - header_size) throw CutOff();
      const auto name = value.at("dtype").get<std::string>();
      const DTypeNames* names = find_dtype(&DTypeNames::safetensors, name);
      const DType dtype = names != nullptr ? names->dtype() : DType{};
      parsed.segments.push_back({8 + header_size + begin, end - begin, dtype, key});
      if (names == nullptr) {
        unloadable = "it has the unknown dtype " + quote(name);
        continue;
      }
      auto shape = value.at("shape").get<std::vector<std::int64_t>>();
      if (is_paired(dtype) && !shape.empty() && shape.back() % 2 != 0) {
        if (Layout::contiguous(dtype, shape).extent() != 2 * (end - begin)) refuse();
        unloadable = "its 4-bit tensor " + quote(key) +
                     " has an odd last dimension, which PyTorch cannot represent";
        continue;
      }
      if (is_paired(dtype) && !shape.empty()) shape.back() /= 2;
      parsed.tensors.push_back(
          {{key}, Layout::contiguous(dtype, std::move(shape)), parsed.segments.size() - 1});
      if (parsed.tensors.back().layout.extent() != end - begin) refuse();
    } catch (const Json::exception&) {
      refuse();
    }
  }
  if (!unloadable.empty()) parsed.make_opaque(unloadable);
  return parsed;
}

std::optional<std::map<std::string, std::string>> read_weight_map(const File& file) {
  const Json index = parse_json(file, 0, file.size());
  if (!index.contains("weight_map")) return std::nullopt;
  try {
    return index.at("weight_map").get<std::map<std::string, std::string>>();
  } catch (const Json::exception&) {
    throw FormatError("it is damaged: its weight_map does not map keys to files");
  }
}

std::vector<NamedTensor> named_tensors(Snapshot& snapshot, const pickle::Document& structure) {
  Named named;
  collect_tensors(structure.root, "", named);
  std::vector<std::size_t> entries;
  for (const NamedTensor& each : named.in_order) entries.push_back(each.entry);
  auto next = named.in_order.begin();
  for (StoredTensor& tensor : snapshot.tensors(entries)) next++->stored = std::move(tensor);
  return std::move(named.in_order);
}

TiedKeys drop_tied(std::vector<NamedTensor>& tensors, const std::vector<Entry>& entries) {
  std::map<std::pair<std::uint32_t, Address>, std::string> first_keys;
  TiedKeys dropped;
  for (const NamedTensor& each : tensors) {
    const Entry& entry = entries[each.entry];
    const auto [first, is_first] =
        first_keys.try_emplace({entry.alias_group, entry.tensor}, each.key);
    if (!is_first && each.stored.layout.extent() > 0) dropped[each.key] = first->second;
  }
  std::erase_if(tensors, [&](const NamedTensor& each) { return dropped.contains(each.key); });
  return dropped;
}

std::uint64_t write_safetensors(Reader& reader, std::span<const NamedTensor> named,
                                const File& file, const OnWritten& on_written,
                                const TiedKeys& tied) {
  std::vector<std::pair<const std::string*, StoredTensor>> tensors;
  for (const NamedTensor& each : named) tensors.emplace_back(&each.key, each.stored);
  // Widest first, which keeps every tensor aligned.
  std::ranges::sort(tensors, [](const auto& a, const auto& b) {
    return std::tie(b.second.layout.dtype.size, *a.first) <
           std::tie(a.second.layout.dtype.size, *b.first);
  });

  Json header = {{kMetadataKey, tied}};
  header[kMetadataKey]["format"] = "pt";
  std::uint64_t size = 0;
  for (const auto& [key, tensor] : tensors) {
    const DType& dtype = tensor.layout.dtype;
    const DTypeNames* names = find_dtype(&DTypeNames::torch, dtype.name);
    if (names == nullptr || names->safetensors == nullptr || names->size != dtype.size ||
        (is_paired(dtype) && tensor.layout.shape.empty())) {
      throw FormatError("its " + quote(*key) + " is " + describe(tensor.layout) +
                        ", which safetensors cannot hold; export it as .pt");
    }
    std::vector<std::int64_t> shape = tensor.layout.shape;
    const std::uint64_t begin =
        std::exchange(size, size + Layout::contiguous(dtype, shape).extent());
    if (is_paired(dtype)) shape.back() *= 2;
    header[*key] = {
        {"dtype", names->safetensors}, {"shape", shape}, {"data_offsets", {begin, size}}};
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const std::uint64_t length = text.size();
  file.write(0, std::as_bytes(std::span(&length, 1)));
  file.write(8, bytes_of(text));

  std::uint64_t offset = 8 + text.size();
  for (const auto& [key, tensor] : tensors) {
    Values(reader, tensor).for_each_window([&](ByteSpan bytes) {
      file.write(std::exchange(offset, offset + bytes.size()), bytes);
      on_written(bytes.size());
    });
  }
  return offset;
}

}  // namespace tensorcas::files

std::optional<std::string> tensorcas::safetensors_name_of(const DType& dtype) {
  const files::DTypeNames* names = files::find_dtype(&files::DTypeNames::torch, dtype.name);
  if (names == nullptr || names->safetensors == nullptr) return std::nullopt;
  return names->safetensors;
}
