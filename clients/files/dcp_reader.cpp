#include "clients/files/dcp_reader.h"

#include <algorithm>

#include "clients/files/dcp_metadata.h"
#include "clients/files/nested_structures.h"
#include "support/boxes.h"
#include "tensorcas/display.h"

namespace tensorcas::files {
namespace {

class DcpReader {
 public:
  explicit DcpReader(const OpenDcpFile& open) : open_(open) {}

  ParsedFiles read() &&;

 private:
  struct Piece {
    const DcpValue::Piece* place = nullptr;
    ParsedFile parsed{};  ///< Its tensors count their segments in the result.

    const Layout& layout() const { return parsed.tensors.front().layout; }
    Box box() const { return {place->position, layout().shape}; }
  };
  struct Value {
    DcpValue described{};
    std::vector<Piece> pieces{};
    bool is_in_shards = false;
  };
  using Pieces = std::vector<std::pair<const DcpValue*, Piece*>>;

  void read_values();
  void read_pieces(const std::string& path, const Pieces& pieces);
  void check(Value& value);
  Ref use(const Value& value, NestedStructures& structures);
  void give_up(const std::string& reason) {
    if (problem_.empty()) problem_ = "it is a distributed checkpoint, and " + reason;
  }

  const OpenDcpFile& open_;
  std::vector<Value> values_;
  ParsedFiles result_{{}, {Format::kArchive}};
  std::string problem_;  ///< Why it cannot be loaded, if so.
};

void DcpReader::read_values() {
  try {
    const std::optional<File> metadata = open_(kDcpMetadata);
    if (!metadata) return give_up("its '.metadata' is missing");
    for (DcpValue& value : read_dcp_metadata(*metadata)) values_.push_back({std::move(value)});
  } catch (const Error& error) {
    return give_up(std::string("its '.metadata' cannot be read: ") + error.what());
  }
  std::map<std::string, Pieces> by_file;
  for (Value& value : values_) {
    for (const DcpValue::Piece& place : value.described.pieces) value.pieces.push_back({&place});
    for (Piece& piece : value.pieces)
      by_file[piece.place->file].emplace_back(&value.described, &piece);
  }
  for (const auto& [path, pieces] : by_file) {
    try {
      read_pieces(path, pieces);
    } catch (Error& error) {
      error.add_context("its file " + quote(path));
      throw;
    }
  }
}

void DcpReader::read_pieces(const std::string& path, const Pieces& pieces) {
  const std::optional<File> file = open_(path);
  if (!file) return give_up("its shard " + quote(path) + " is missing");
  if (file->size() >= 2 && text_of(file->read(0, 2)) != "PK")
    return give_up("its shard " + quote(path) + " is not in torch.save's format");
  ParsedFile own;
  for (const auto& [value, piece] : pieces) {
    piece->parsed = read_dcp_piece(*file, *value, *piece->place);
    for (FileTensor& tensor : piece->parsed.tensors)
      tensor.segment += result_.parsed.segments.size() + own.segments.size();
    for (Segment& segment : std::exchange(piece->parsed.segments, {}))
      own.segments.emplace_back(std::move(segment)).file = result_.paths.size();
  }
  check_bounds(*file, own);
  std::ranges::move(own.segments, std::back_inserter(result_.parsed.segments));
  result_.paths.push_back(path);
}

void DcpReader::check(Value& value) {
  const auto& shape = value.described.shape;
  const auto refuse = [&](const std::string& why) {
    give_up("its " + quote(value.described.name) + " " + why);
  };
  for (const Piece& piece : value.pieces) {
    if (!piece.parsed.opaque_reason.empty())
      return refuse("cannot be read, because " + piece.parsed.opaque_reason);
  }
  const auto is_plain = [&](const Piece& piece) {
    const std::vector<FileTensor>& tensors = piece.parsed.tensors;
    return tensors.size() == 1 && tensors.front().key == value.described.key &&
           !tensors.front().has_state;
  };
  if (value.pieces.empty()) return refuse("is in no file");
  const bool are_plain = shape && std::ranges::all_of(value.pieces, is_plain);
  if (!are_plain) {
    if (value.pieces.size() > 1) refuse("has shards that are not plain tensors");
    return;
  }
  const Layout whole = Layout::contiguous(value.pieces.front().layout().dtype, *shape);
  const auto is_whole = [&](const Piece& piece) { return piece.layout().shape == *shape; };
  if (const auto found = std::ranges::find_if(value.pieces, is_whole);
      found != value.pieces.end()) {
    value.pieces = {Piece(*found)};
    return;
  }
  value.is_in_shards = true;
  std::erase_if(value.pieces, [](const Piece& piece) { return piece.layout().extent() == 0; });
  std::vector<Box> boxes;
  std::vector<const Box*> pointers;
  for (const Piece& piece : value.pieces) {
    const Layout& layout = piece.layout();
    if (layout.dtype != whole.dtype || layout.conjugated || layout.negated ||
        !boxes.emplace_back(piece.box()).lies_within(*shape)) {
      return refuse("has a shard that does not fit its " + describe(whole));
    }
  }
  for (const Box& box : boxes) pointers.push_back(&box);
  if (whole.extent() == 0 || !tile(pointers, *shape))
    refuse("has shards that overlap or leave gaps");
}

Ref DcpReader::use(const Value& value, NestedStructures& structures) {
  std::vector<FileTensor>& tensors = result_.parsed.tensors;
  const std::size_t first_entry = tensors.size();
  const Piece& first = value.pieces.front();
  if (!value.is_in_shards) {
    std::ranges::copy(first.parsed.tensors, std::back_inserter(tensors));
    return structures.adopt(first.parsed, first_entry);
  }
  tensors.push_back(
      {value.described.key, Layout::contiguous(first.layout().dtype, *value.described.shape)});
  for (const Piece& piece : value.pieces) {
    const std::size_t segment = piece.parsed.tensors.front().segment;
    tensors.back().shards.push_back({piece.box(), piece.layout(), segment});
    for (const std::int64_t at : piece.place->position)
      result_.parsed.segments[segment].label += '@' + std::to_string(at);
  }
  return structures.tensor(first_entry);
}

ParsedFiles DcpReader::read() && {
  read_values();
  for (Value& value : values_) {
    if (problem_.empty()) check(value);
  }
  if (!problem_.empty()) {
    result_.parsed.make_opaque(problem_);
    return std::move(result_);
  }
  NestedStructures structures;
  std::vector<std::pair<KeyPath, Ref>> nested;
  std::vector<std::pair<KeyPath, Ref>> flat;
  for (const Value& value : values_) {
    nested.emplace_back(value.described.key, use(value, structures));
    flat.emplace_back(KeyPath{value.described.name}, nested.back().second);
  }
  std::optional<Bytes> pickle = structures.nest(nested);
  if (!pickle) pickle = structures.nest(flat);
  if (!pickle) throw FormatError("it is damaged: its '.metadata' has a name twice");
  result_.parsed.structure = std::move(*pickle);
  return std::move(result_);
}

}  // namespace

ParsedFiles read_dcp(const OpenDcpFile& open) { return DcpReader(open).read(); }

}  // namespace tensorcas::files
