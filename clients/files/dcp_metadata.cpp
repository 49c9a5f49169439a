#include "clients/files/dcp_metadata.h"

#include <algorithm>

#include "clients/files/objects.h"
#include "clients/pickle/reader.h"
#include "support/text.h"

namespace tensorcas::files {
namespace {

/// Null if the object lacks it, or has None there.
Ref optional_field(Ref object, const char* name) {
  for (const structure::Child& child : children_of(object)) {
    if (child.key == structure::Key(name) && as<pickle::None>(child.value) == nullptr)
      return followed(child.value);
  }
  return nullptr;
}

Ref field_of(Ref object, const char* name) {
  if (const Ref value = optional_field(object, name)) return value;
  throw FormatError("it lacks the field " + quote(name));
}

std::vector<std::int64_t> numbers_in(Ref size) {
  std::vector<std::int64_t> numbers;
  for (const Ref each : elements_of(structure::unwrapped(size)))
    numbers.push_back(static_cast<std::int64_t>(count_in(each)));
  return numbers;
}

/// Only the default planner's data is a path for each name. Another's keeps the name flat.
KeyPath key_in(Ref path, const std::string& name) {
  KeyPath key;
  std::string spelt;
  for (const structure::Child& step : children_of(path)) {
    const auto* number = as<std::int64_t>(step.value);
    const auto* text = as<std::string>(step.value);
    if (number == nullptr && text == nullptr) return {name};
    key.push_back(number != nullptr ? structure::Key(*number) : to_utf8(*text));
    spelt += (key.size() > 1 ? "." : "") + to_string({key.back()});
  }
  return !key.empty() && spelt == name ? key : KeyPath{name};
}

}  // namespace

std::vector<DcpValue> read_dcp_metadata(const File& file) {
  if (file.size() > std::uint64_t{1} << 30) throw LimitError("it has more than 1 GiB");
  const pickle::Document document = pickle::read(file.read(0, file.size()));
  std::vector<DcpValue> values;
  std::map<std::string, std::size_t> positions;
  for (const structure::Child& item : children_of(field_of(document.root, "state_dict_metadata"))) {
    const std::string name = to_string({item.key});
    positions[name] = values.size();
    values.push_back({name, {name}});
    if (const Ref size = optional_field(item.value, "size")) values.back().shape = numbers_in(size);
  }
  if (const Ref paths = optional_field(document.root, "planner_data")) {
    for (const structure::Child& item : children_of(paths)) {
      const auto known = positions.find(to_string({item.key}));
      if (known != positions.end()) values[known->second].key = key_in(item.value, known->first);
    }
  }
  for (const auto& [index, place] :
       must_be<pickle::Dict>(field_of(document.root, "storage_data")).items) {
    if (optional_field(place, "transform_descriptors") != nullptr)
      throw FormatError("it says that an extension, such as compression, has encoded the files");
    const auto known = positions.find(to_utf8(must_be<std::string>(field_of(index, "fqn"))));
    if (known == positions.end()) continue;
    const Ref position = optional_field(index, "offset");
    values[known->second].pieces.push_back(
        {must_be<std::string>(field_of(place, "relative_path")),
         count_in(field_of(place, "offset")), count_in(field_of(place, "length")),
         position != nullptr ? numbers_in(position) : std::vector<std::int64_t>()});
  }
  return values;
}

ParsedFile read_dcp_piece(const File& file, const DcpValue& value, const DcpValue::Piece& piece) {
  ParsedFile parsed = parse_file(file.part("piece", piece.offset, piece.size));
  if (parsed.inflated || parsed.format != Format::kTorch) {
    parsed = {};
    parsed.make_opaque("it is not what torch.save writes");
  }
  parsed.move_into(piece.offset, value.key);
  return parsed;
}

}  // namespace tensorcas::files
