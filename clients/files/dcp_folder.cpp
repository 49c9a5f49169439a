#include "clients/files/dcp_folder.h"

#include <algorithm>

#include "clients/files/bad_input.h"
#include "support/boxes.h"
#include "tensorcas/display.h"

namespace tensorcas::files {
namespace {

bool fills_its_segment(const Layout& layout, const Segment& segment) {
  return layout.has_same_bytes_as(Layout::contiguous(layout.dtype, layout.shape)) &&
         layout.offset == 0 && layout.extent() == segment.size;
}

/// Where a box starts among the bytes of its row-major tensor, if it is one range of them.
std::optional<std::uint64_t> range_start_of(const Box& box, Layout whole) {
  std::uint64_t start = 0;
  for (std::size_t d = 0; d < box.offsets.size(); ++d)
    start += box.offsets[d] * whole.strides[d] * whole.dtype.size;
  whole.shape = box.sizes;
  return whole.is_dense() ? std::optional(start) : std::nullopt;
}

}  // namespace

DcpFolder::DcpFolder(fs::path folder, std::span<const std::string> paths)
    : folder_(std::move(folder)) {
  try {
    for (DcpValue& value : read_dcp_metadata(File::open(folder_ / ".metadata")))
      values_.push_back({std::move(value)});
  } catch (const Error& error) {
    give_up(std::string("its '.metadata' cannot be read: ") + error.what());
  }
  read_shards(paths);
  for (Value& value : values_) {
    if (problem_.empty()) reading_input([&] { check(value); });
  }
}

void DcpFolder::give_up(const std::string& reason) {
  if (problem_.empty()) problem_ = "it is a folder with no model of its own: " + reason;
}

void DcpFolder::read_shards(std::span<const std::string> paths) {
  const std::set<std::string> present(paths.begin(), paths.end());
  std::map<std::string, std::vector<std::pair<const DcpValue*, Piece*>>> by_file;
  for (Value& value : values_) {
    for (const DcpValue::Piece& place : value.described.pieces) value.pieces.push_back({&place});
    for (Piece& piece : value.pieces)
      by_file[piece.place->file].emplace_back(&value.described, &piece);
  }
  for (const auto& each : by_file) {
    const std::string& path = each.first;
    if (!present.contains(path)) {
      give_up("its shard " + quote(path) + " is missing");
      continue;
    }
    reading_input([&] {
      try {
        const std::optional<FileVersion> version = version_at(folder_ / path);
        const File file = File::open(folder_ / path);
        if (file.size() >= 2 && text_of(file.read(0, 2)) != "PK")
          return give_up("its shard " + quote(path) + " is not in torch.save's format");
        Shard& shard = shards_[path] = {version};
        std::vector<Segment>& segments = shard.parsed.segments;
        for (const auto& [value, piece] : each.second) {
          piece->parsed = read_dcp_piece(file, *value, *piece->place);
          piece->first_segment = segments.size();
          std::ranges::move(std::exchange(piece->parsed.segments, {}),
                            std::back_inserter(segments));
        }
        check_bounds(file, shard.parsed);
      } catch (Error& error) {
        error.add_context("its file " + quote(path));
        throw;
      }
    });
  }
}

void DcpFolder::check(Value& value) {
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

Segment& DcpFolder::segment_of(const Piece& piece) {
  return shards_.at(piece.place->file)
      .parsed.segments[piece.first_segment + piece.parsed.tensors.front().segment];
}

void DcpFolder::join_rows(SnapshotBuilder& builder) {
  std::vector<SnapshotBuilder::Joined> storages;
  std::vector<Value*> joined;
  for (Value& value : values_) {
    if (!value.is_in_shards) continue;
    const Layout whole =
        Layout::contiguous(value.pieces.front().layout().dtype, *value.described.shape);
    SnapshotBuilder::Joined storage{to_string(value.described.key), whole.dtype, whole.extent()};
    for (const Piece& piece : value.pieces) {
      Segment& segment = segment_of(piece);
      for (const std::int64_t at : piece.place->position) segment.label += '@' + std::to_string(at);
      const std::optional<std::uint64_t> start = range_start_of(piece.box(), whole);
      if (!start || !fills_its_segment(piece.layout(), segment)) continue;
      storage.ranges[*start] = {folder_ / piece.place->file, segment.offset, segment.size};
      segment.skip = *start;
    }
    if (storage.ranges.size() < value.pieces.size()) continue;
    storages.push_back(std::move(storage));
    joined.push_back(&value);
  }
  const std::vector<Address> addresses = builder.put_joined(storages);
  for (std::size_t i = 0; i < joined.size(); ++i) {
    joined[i]->joined = addresses[i];
    for (const Piece& piece : joined[i]->pieces) segment_of(piece).within = addresses[i];
  }
}

Address DcpFolder::sharded_storage(const Value& value, SnapshotBuilder& builder) {
  std::vector<StoredShard> shards;
  for (const Piece& piece : value.pieces) {
    const Layout& layout = piece.layout();
    const Segment& segment = segment_of(piece);
    Address storage = shards_.at(piece.place->file)
                          .added.storages[piece.first_segment + piece.parsed.tensors[0].segment];
    if (!fills_its_segment(layout, segment)) {  // A shard must be row-major, so it needs a copy.
      const Bytes stored = reading_input([&] {
        return File::open(folder_ / piece.place->file).read(segment.offset, segment.size);
      });
      const Layout packed = Layout::contiguous(layout.dtype, layout.shape);
      Bytes values(packed.extent());
      copy_values(layout, stored.data(), packed, values.data());
      const StorageSource source{{values.data(), values.size()}, layout.dtype};
      storage = builder.transaction().put_storages({&source, 1}).front();
    }
    shards.push_back({piece.box(), storage});
  }
  const DType& dtype = value.pieces.front().layout().dtype;
  return put_sharded(builder.transaction(), Layout::contiguous(dtype, *value.described.shape),
                     shards);
}

Ref DcpFolder::use(const Value& value, SnapshotBuilder& builder, NestedStructures& structures) {
  const std::size_t first_entry = builder.entry_count();
  const Piece& piece = value.pieces.front();
  if (value.is_in_shards) {
    builder.use(value.described.key,
                {Layout::contiguous(piece.layout().dtype, *value.described.shape),
                 value.joined ? *value.joined : sharded_storage(value, builder)});
    return structures.tensor(first_entry);
  }
  for (FileTensor tensor : piece.parsed.tensors) {
    tensor.segment += piece.first_segment;
    builder.use(shards_.at(piece.place->file).added, tensor);
  }
  return reading_input([&] { return structures.adopt(piece.parsed, first_entry); });
}

Bytes DcpFolder::add_to(SnapshotBuilder& builder) {
  if (problem_.empty()) join_rows(builder);
  for (auto& [path, shard] : shards_) {
    const fs::path source = folder_ / path;
    shard.added =
        builder.add(reading_input([&] { return File::open(source); }), shard.parsed, path);
  }
  ParsedFile result;
  if (problem_.empty()) {
    NestedStructures structures;
    std::vector<std::pair<KeyPath, Ref>> nested;
    std::vector<std::pair<KeyPath, Ref>> flat;
    for (const Value& value : values_) {
      nested.emplace_back(value.described.key, use(value, builder, structures));
      flat.emplace_back(KeyPath{value.described.name}, nested.back().second);
    }
    result.structure = reading_input([&] {
      std::optional<Bytes> pickle = structures.nest(nested);
      if (!pickle) pickle = structures.nest(flat);
      if (!pickle) throw FormatError("it is damaged: its '.metadata' has a name twice");
      return *pickle;
    });
  } else {
    result.make_opaque(problem_);
  }
  for (const auto& [path, shard] : shards_) {
    if (version_at(folder_ / path) == shard.version) continue;
    refuse_input("its file " + quote(path) +
                 " changed while it was being read; import it when it is finished");
  }
  return result.structure;
}

}  // namespace tensorcas::files
