#include "clients/files/archive.h"

#include <algorithm>

#include "clients/files/dcp_reader.h"
#include "clients/files/inflate.h"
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
  ArchiveContents(const File& file, const std::shared_ptr<File>& inflated)
      : file_(file), inflated_(inflated) {}

  /// Its segments count from the start of the archive. A load gives it only if `is_loaded`.
  void add(const std::string& path, ParsedFile inner, bool is_loaded) {
    if (!inner.inflated) found_.push_back({to_utf8(path), std::move(inner), is_loaded});
  }

  void add_members(std::span<const ArchiveMember> members,
                   const std::function<bool(const std::string& path)>& is_loaded) {
    std::set<fs::path> with_shards;
    for (const ArchiveMember& member : members) {
      const fs::path path = member.path;
      by_path_[path] = member;
      if (path.extension() == ".distcp") with_shards.insert(path.parent_path());
    }
    std::erase_if(with_shards,
                  [&](const fs::path& each) { return !by_path_.contains(each / kDcpMetadata); });
    for (const ArchiveMember& member : members) {
      // As on disk, a folder of DCP loads without its other files, such as NeMo's common.pt.
      const bool is_extra = with_shards.contains(fs::path(member.path).parent_path());
      if (may_hold_a_checkpoint(member.path))
        add_member(member, !is_extra && is_loaded(member.path));
    }
    for (const fs::path& folder : with_shards) add_dcp_folder(folder);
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
      if (!is_loaded) keep_only_segments(inner);
      for (FileTensor& tensor : inner.tensors) {
        tensor.segment += whole.segments.size();
        for (FileTensor::Shard& shard : tensor.shards) shard.segment += whole.segments.size();
        whole.tensors.push_back(std::move(tensor));
      }
      std::ranges::move(inner.segments, std::back_inserter(whole.segments));
    }
    const std::optional<Bytes> pickle = structures.nest(values);
    if (!pickle) problem = "it has two checkpoints under one path";
    whole.structure = pickle.value_or(Bytes());
    whole.inflated = inflated_;
    if (!problem.empty()) {
      whole.make_opaque(problem);
      keep_only_segments(whole);
    }
    return whole;
  }

 private:
  struct Found {
    std::string path;
    ParsedFile parsed;
    bool is_loaded;
  };

  /// Without a tensor, nothing would refer to an inflated segment.
  static void keep_only_segments(ParsedFile& parsed) {
    parsed.tensors.clear();
    std::erase_if(parsed.segments, [](const Segment& each) { return each.is_inflated; });
  }

  static void place_in(const ArchiveMember& member, Segment& segment) {
    segment.offset += member.offset;
    segment.is_inflated = member.is_inflated;
    segment.file = 0;
  }

  File part_for(const ArchiveMember& member) const {
    return (member.is_inflated ? *inflated_ : file_)
        .part(fs::path(member.path).filename(), member.offset, member.size);
  }

  void add_member(const ArchiveMember& member, bool is_loaded) {
    std::optional<ParsedFile> inner = if_readable([&] { return parse_file(part_for(member)); });
    if (!inner || inner->segments.empty()) return;
    for (Segment& segment : inner->segments) place_in(member, segment);
    add(member.path, std::move(*inner), is_loaded);
  }

  void add_dcp_folder(const fs::path& folder) {
    ParsedFiles dcp;
    try {
      dcp = read_dcp([&](const std::string& path) {
        const auto member = by_path_.find(folder / path);
        // Under another name, add_member() may have taken its bytes too.
        const bool is_its_own = path == kDcpMetadata || path.ends_with(".distcp");
        return member != by_path_.end() && is_its_own ? std::optional(part_for(member->second))
                                                      : std::nullopt;
      });
    } catch (const IoError&) {
      throw;
    } catch (const Error& error) {
      dcp.parsed.make_opaque(error.what());
    }
    for (Segment& segment : dcp.parsed.segments)
      place_in(by_path_.at(folder / dcp.paths[segment.file]), segment);
    add(folder.empty() ? "." : folder, std::move(dcp.parsed), /*is_loaded=*/true);
  }

  const File& file_;
  const std::shared_ptr<File>& inflated_;  ///< A ZipReader makes it when it first needs it.
  std::map<fs::path, ArchiveMember> by_path_;
  std::vector<Found> found_;
};

/// If there is an inflated file, `tar` is all of that.
ParsedFile read_tar_in(const File& tar, const std::shared_ptr<File>& inflated) {
  std::vector<ArchiveMember> members = tar_members(tar);
  for (ArchiveMember& member : members) {
    // Every member is padded, and followed by a header or by the end of the archive.
    const std::uint64_t rest = tar.size() - member.offset;
    if (member.size > rest ||
        (rest / kTarBlock * kTarBlock < member.size + kTarBlock && rest % kTarBlock != 0))
      throw CutOff();
    member.is_inflated = inflated != nullptr;
  }
  ArchiveContents contents(tar, inflated);
  contents.add_members(members, [](const std::string& /*path*/) { return true; });
  return std::move(contents).finish();
}

/// A compressed one is inflated only if it starts like a checkpoint. Nothing if it does not, or if
/// it is encrypted or otherwise beyond this reader.
std::optional<Segment> locate_member(ZipReader& zip, const std::string& path) {
  const auto entry = zip.entries().find(path);
  if (entry == zip.entries().end()) return std::nullopt;
  if (entry->second.method == 0) return zip.locate(path);
  const auto is_wanted = [&] {
    return path.ends_with(kDcpMetadata) ||
           may_be_checkpoint(zip.inflate_start(entry->second, kTarBlock));
  };
  return if_readable(is_wanted) == true ? if_readable([&] { return zip.locate(path); })
                                        : std::nullopt;
}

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

ParsedFile read_tar(const File& file) { return read_tar_in(file, nullptr); }

bool is_gzip_of_checkpoints(const File& file) {
  constexpr std::uint64_t kNearTheStart = std::uint64_t{64} << 20;
  Bytes header(kTarBlock);
  inflate_file(file, Framing::kGzip, header.size(), [&](std::uint64_t offset, ByteSpan bytes) {
    std::ranges::copy(bytes, header.data() + offset);
  });
  if (!is_tar_header(header)) return false;
  const File start = File::temporary();
  const auto write = std::bind_front(&File::write, &start);
  return is_tar_of_checkpoints(
      start.part("tar", 0, inflate_file(file, Framing::kGzip, kNearTheStart, write).size));
}

ParsedFile read_gzip(const File& file) {
  const auto inflated = std::make_shared<File>(File::temporary());
  const auto [size, end] =
      inflate_file(file, Framing::kGzip, UINT64_MAX, std::bind_front(&File::write, inflated));
  if (end == Inflated::End::kCutOff) throw CutOff();
  if (end != Inflated::End::kComplete)
    throw CorruptError("it is a damaged gzip file; download or copy it again");
  return read_tar_in(inflated->part("tar", 0, size), inflated);
}

ParsedFile read_zip_archive(const File& file, ZipReader& zip) {
  const auto has = [](const std::string& path, const char* part) {
    return path.find(part) != std::string::npos;
  };
  // A load of a .pt2 archive gives its state dict alone.
  const auto is_loaded = [&](const std::string& path) {
    return !has(path, "/data/sample_inputs/") && !has(path, "/data/constants/");
  };
  ArchiveContents contents(file, zip.inflated());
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
    if (const std::optional<Segment> place = locate_member(zip, path))
      members.push_back({path, place->offset, place->size, place->is_inflated});
  }
  contents.add_members(members, is_loaded);
  return std::move(contents).finish();
}

}  // namespace tensorcas::files
