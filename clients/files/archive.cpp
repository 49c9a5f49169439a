#include "clients/files/archive.h"

#include <algorithm>

#include "clients/files/dcp_metadata.h"
#include "clients/files/nested_structures.h"
#include "support/text.h"

namespace tensorcas::files {
namespace {

/// Nothing if the attempt meets what it cannot read. A failing disk still throws.
template <class Attempt>
auto if_readable(const Attempt& attempt) -> std::optional<decltype(attempt())> {
  try {
    return attempt();
  } catch (const IoError&) {
    throw;
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// An archive of NumPy's arrays is more likely a data set.
bool may_hold_a_checkpoint(const std::string& path) {
  return path.ends_with(".distcp") ||
         (has_checkpoint_name(path) && !path.ends_with(".npy") && !path.ends_with(".npz"));
}

/// Collects the checkpoints of one archive.
class ArchiveContents {
 public:
  explicit ArchiveContents(const File& file) : file_(file) {}

  /// Its segments count from the start of the archive. A load gives it only if `is_loaded`.
  void add(const std::string& path, ParsedFile inner, bool is_loaded) {
    if (!inner.inflated) found_.push_back({to_utf8(path), std::move(inner), is_loaded});
  }

  void add_member(const ArchiveMember& member, bool is_loaded) {
    std::optional<ParsedFile> inner = if_readable([&] { return parse_file(part_for(member)); });
    if (!inner || inner->segments.empty()) return;
    inner->move_into(member.offset, {});
    add(member.path, std::move(*inner), is_loaded);
  }

  /// The pieces of a torch.distributed.checkpoint folder are deduplicated, and not loaded.
  void add_dcp_folders(std::span<const ArchiveMember> members) {
    std::map<fs::path, const ArchiveMember*> by_path;
    for (const ArchiveMember& member : members) by_path[member.path] = &member;
    for (const ArchiveMember& metadata : members) {
      if (fs::path(metadata.path).filename() != ".metadata") continue;
      std::optional<ParsedFile> all = if_readable([&] {
        ParsedFile pieces;
        for (const DcpValue& value : read_dcp_metadata(part_for(metadata))) {
          for (const DcpValue::Piece& piece : value.pieces) {
            const auto shard = by_path.find(fs::path(metadata.path).parent_path() / piece.file);
            if (shard == by_path.end()) continue;
            ParsedFile inner = read_dcp_piece(part_for(*shard->second), value, piece);
            inner.move_into(shard->second->offset, {});
            std::ranges::move(inner.segments, std::back_inserter(pieces.segments));
          }
        }
        check_bounds(file_, pieces);
        return pieces;
      });
      if (!all) continue;
      all->make_opaque("it holds a distributed checkpoint, which loads once it is unpacked");
      add(metadata.path, std::move(*all), /*is_loaded=*/true);
    }
  }

  /// One checkpoint loads as itself, and several as a dict by their paths.
  ParsedFile finish() && {
    ParsedFile whole{found_.empty() ? Format::kPlain : Format::kArchive};
    const auto loaded = std::ranges::count(found_, true, &Found::is_loaded);
    std::string problem = loaded == 0 ? "it is not a checkpoint in a known format" : "";
    NestedStructures structures;
    std::vector<std::pair<KeyPath, Ref>> values;
    for (auto& [path, inner, is_loaded] : found_) {
      const KeyPath key = is_loaded && loaded == 1 ? KeyPath{} : KeyPath{path};
      if (is_loaded && !inner.opaque_reason.empty()) {
        problem = "in its " + quote(path) + ", " + inner.opaque_reason;
      } else if (is_loaded) {
        values.emplace_back(key, structures.adopt(inner, whole.tensors.size()));
      }
      inner.move_into(0, key);
      for (const FileTensor& tensor : is_loaded ? inner.tensors : std::vector<FileTensor>())
        whole.tensors.emplace_back(tensor).segment += whole.segments.size();
      std::ranges::move(inner.segments, std::back_inserter(whole.segments));
    }
    const std::optional<Bytes> pickle = structures.nest(values);
    if (!pickle) problem = "it has two checkpoints under one path";
    whole.structure = pickle.value_or(Bytes());
    if (!problem.empty()) whole.make_opaque(problem);
    return whole;
  }

  File part_for(const ArchiveMember& member) const {
    return file_.part(fs::path(member.path).filename(), member.offset, member.size);
  }

 private:
  struct Found {
    std::string path;
    ParsedFile parsed;
    bool is_loaded;
  };

  const File& file_;
  std::vector<Found> found_;
};

}  // namespace

bool is_tar_of_checkpoints(const File& file) {
  return std::ranges::any_of(tar_members(file), [&](const ArchiveMember& member) {
    const auto is_checkpoint = [&] {
      const std::uint64_t size = std::min(member.size, file.size() - member.offset);
      return may_be_checkpoint(file.part("member", member.offset, size));
    };
    return may_hold_a_checkpoint(member.path) && if_readable(is_checkpoint) == true;
  });
}

ParsedFile read_tar(const File& file) {
  const std::vector<ArchiveMember> members = tar_members(file);
  ArchiveContents contents(file);
  for (const ArchiveMember& member : members) {
    // Every member is padded, and followed by a header or by the end of the archive.
    const std::uint64_t rest = file.size() - member.offset;
    if (member.size > rest ||
        (rest / kTarBlock * kTarBlock < member.size + kTarBlock && rest % kTarBlock != 0))
      throw CutOff();
    if (may_hold_a_checkpoint(member.path)) contents.add_member(member, /*is_loaded=*/true);
  }
  contents.add_dcp_folders(members);
  return std::move(contents).finish();
}

ParsedFile read_zip_archive(const File& file, ZipReader& zip) {
  const auto has = [](const std::string& path, const char* part) {
    return path.find(part) != std::string::npos;
  };
  // A load of a .pt2 archive gives its state dict alone.
  const auto is_loaded = [&](const std::string& path) {
    return !has(path, "/data/sample_inputs/") && !has(path, "/data/constants/");
  };
  ArchiveContents contents(file);
  std::vector<std::string> paths;
  for (const auto& each : zip.entries()) {
    const std::string& path = each.first;
    if (may_hold_a_checkpoint(path) || path.ends_with(".metadata")) paths.push_back(path);
    if (!path.ends_with("_weights_config.json") && !path.ends_with("_constants_config.json"))
      continue;
    std::optional<ParsedFile> payloads = if_readable([&] {
      ParsedFile parsed = read_pt2_payloads(zip, path, paths);
      check_bounds(file, parsed);
      return parsed;
    });
    if (payloads) contents.add(path, std::move(*payloads), is_loaded(path));
  }

  std::vector<ArchiveMember> members;
  for (const std::string& path : std::set(paths.begin(), paths.end())) {
    const auto entry = zip.entries().find(path);
    if (entry == zip.entries().end() || entry->second.method != 0) continue;  // It is compressed.
    const Segment place = zip.locate(path);
    members.push_back({path, place.offset, place.size});
    contents.add_member(members.back(), is_loaded(path));
  }
  contents.add_dcp_folders(members);
  return std::move(contents).finish();
}

}  // namespace tensorcas::files
