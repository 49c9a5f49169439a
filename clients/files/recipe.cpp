#include "clients/files/recipe.h"

#include <utility>

#include "clients/files/objects.h"
#include "clients/pickle/reader.h"
#include "clients/pickle/writer.h"
#include "clients/structure/values.h"
#include "support/text.h"
#include "tensorcas/display.h"

namespace tensorcas::files {
namespace {

constexpr const char* kRecipeKind = "files";

std::string path_in(Ref object) {
  std::string path(text_of(must_be<Bytes>(object)));
  const std::string framed = "/" + path + "/";
  for (const std::string_view part : {"//", "/./", "/../"}) {
    if (framed.find(part) != std::string::npos || path.find('\0') != std::string::npos) {
      throw FormatError("its path " + quote(path) + " does not stay within its folder");
    }
  }
  return path;
}

mode_t access_in(Ref object) { return static_cast<mode_t>(count_in(object) & kAnyAccess); }

Recipe parse_recipe(const Node& node) {
  const pickle::Document document = pickle::read(node.payload);
  const std::vector<Ref>& parts = elements_of(document.root, 4);
  Recipe recipe{must_be<bool>(parts[0])};
  for (const Ref folder : elements_of(parts[2])) recipe.folders.push_back(path_in(folder));
  for (const auto& [path, address] : must_be<pickle::Dict>(parts[3]).items) {
    recipe.members[path_in(path)] = Address::from_hex(must_be<std::string>(address));
  }
  if (parts.size() > 5) {
    for (const auto& [path, access] : must_be<pickle::Dict>(parts[4]).items)
      recipe.folder_access[string_of(must_be<Bytes>(path))] = access_in(access);
    for (const Ref address : elements_of(parts[5]))
      recipe.replaces.push_back(Address::from_hex(must_be<std::string>(address)));
  }
  std::size_t used = 0;
  const auto next_child = [&] {
    if (used == node.children.size()) throw FormatError("it lacks a storage");
    return node.children[used++];
  };
  for (const Ref each : elements_of(parts[1])) {
    const std::vector<Ref>& fields = elements_of(each, 6);
    FileRecipe& file =
        recipe.files.emplace_back(FileRecipe{path_in(fields[0]),
                                             static_cast<Format>(count_in(fields[1])),
                                             count_in(fields[2]),
                                             must_be<std::int64_t>(fields[3]),
                                             must_be<bool>(fields[4]),
                                             fields.size() > 6 ? access_in(fields[6]) : kAnyAccess,
                                             {},
                                             next_child()});
    std::uint64_t end = 0;
    for (const Ref segment : elements_of(fields[5])) {
      const std::vector<Ref>& cut = elements_of(segment, 3);
      const bool is_part = as<pickle::Tuple>(cut[0]) != nullptr;
      auto& added = file.segments.emplace_back(FileRecipe::StoredSegment{
          count_in(is_part ? elements_of(cut[0], 2)[0] : cut[0]), count_in(cut[1]),
          std::string(text_of(must_be<Bytes>(cut[2]))), next_child()});
      if (is_part) added.skip = count_in(elements_of(cut[0])[1]);
      if (added.offset < std::exchange(end, added.offset + added.size) || end > file.size) {
        throw FormatError("its segments overlap");
      }
    }
  }
  if (!recipe.is_folder && recipe.files.size() != 1) throw FormatError("it is not of one file");
  return recipe;
}

}  // namespace

std::vector<Gap> gaps_of(const FileRecipe& file) {
  std::vector<Gap> gaps;
  std::uint64_t end = 0;
  std::uint64_t in_glue = 0;
  const auto fill_up_to = [&](std::uint64_t offset) {
    if (offset > end)
      gaps.push_back({end, offset - end, std::exchange(in_glue, in_glue + offset - end)});
  };
  for (const FileRecipe::StoredSegment& segment : file.segments) {
    fill_up_to(segment.offset);
    end = segment.offset + segment.size;
  }
  fill_up_to(file.size);
  return gaps;
}

void rebuild(const FileRecipe& recipe, Reader& reader,
             const std::function<void(std::uint64_t offset, ByteSpan)>& consume) {
  const std::vector<Gap> gaps = gaps_of(recipe);
  auto segment = recipe.segments.begin();
  auto gap = gaps.begin();
  Bytes window(std::min(recipe.size, Values::kWindow));
  Bytes glue(window.size());
  for (std::uint64_t begin = 0, end = 0; begin < recipe.size; begin = end) {
    end = std::min(recipe.size, begin + window.size());
    // Calls `take` with the part in the window of each range, and stops at the first that goes on.
    const auto clip = [&](auto& next, auto last, const auto& take) {
      for (; next != last && next->offset < end; ++next) {
        const std::uint64_t from = std::max(begin, next->offset);
        const std::uint64_t to = std::min(end, next->offset + next->size);
        take(*next, from - next->offset, MutableByteSpan(window).subspan(from - begin, to - from));
        if (next->offset + next->size > end) break;
      }
    };
    std::vector<StorageRead> reads;
    clip(
        segment, recipe.segments.end(),
        [&](const auto& each, std::uint64_t skip, MutableByteSpan into) {
          reads.push_back({each.storage, each.skip.value_or(0) + skip, {into.data(), into.size()}});
        });
    // Gaps are small and many, but neighbours in the glue.
    StorageRead glue_read{recipe.glue, 0, {glue.data(), 0}};
    std::vector<MutableByteSpan> holes;
    clip(gap, gaps.end(), [&](const Gap& each, std::uint64_t skip, MutableByteSpan into) {
      if (holes.empty()) glue_read.offset = each.in_glue + skip;
      glue_read.into.size += holes.emplace_back(into).size();
    });
    reads.push_back(glue_read);
    reader.read(reads);
    const std::byte* next = glue.data();
    for (const MutableByteSpan hole : holes)
      std::copy_n(std::exchange(next, next + hole.size()), hole.size(), hole.begin());

    consume(begin, ByteSpan(window).first(end - begin));
  }
}

Recipe::Losses Recipe::losses_from(const Recipe& other) const {
  std::map<std::string, const FileRecipe*> by_path;
  for (const FileRecipe& file : files) by_path[is_folder ? file.path : ""] = &file;
  Losses losses;
  for (const FileRecipe& theirs : other.files) {
    const auto ours = by_path.find(other.is_folder ? theirs.path : "");
    if (ours == by_path.end()) {
      losses.gone.push_back(theirs.path);
    } else if (ours->second->glue != theirs.glue || ours->second->segments != theirs.segments) {
      losses.changed.push_back(theirs.path);
    }
  }
  // A member that is there again has passed this test itself.
  for (const auto& [path, address] : other.members) {
    const auto ours = members.find(path);
    const bool is_there = ours != members.end() && ours->second != Address{};
    if (address != Address{} && !is_there) losses.gone.push_back(path);
  }
  return losses;
}

mode_t Recipe::access_to_folder(const std::string& path) const {
  const auto found = folder_access.find(path);
  return found != folder_access.end() ? found->second : kAnyAccess;
}

Node Recipe::node() const {
  Node node{kRecipeKind};
  pickle::Writer out;
  const auto put_size = [&](std::uint64_t size) { out.integer(static_cast<std::int64_t>(size)); };
  out.begin().boolean(is_folder).begin();
  for (const FileRecipe& file : files) {
    node.children.push_back(file.glue);
    out.begin().bytes(bytes_of(file.path)).integer(static_cast<std::int64_t>(file.format));
    put_size(file.size);
    out.integer(file.modified_ns).boolean(file.is_executable).begin();
    for (const FileRecipe::StoredSegment& segment : file.segments) {
      node.children.push_back(segment.storage);
      out.begin();
      // A further field would be ignored by an older reader, which would then write wrong bytes.
      if (segment.skip) out.begin();
      put_size(segment.offset);
      if (segment.skip) out.integer(static_cast<std::int64_t>(*segment.skip)).end_tuple();
      put_size(segment.size);
      out.bytes(bytes_of(segment.label)).end_tuple();
    }
    out.end_list().integer(file.access).end_tuple();
  }
  out.end_list().begin();
  for (const std::string& folder : folders) out.bytes(bytes_of(folder));
  out.end_list().begin();
  for (const auto& [path, address] : members) out.bytes(bytes_of(path)).text(address.hex());
  out.end_dict().begin();
  for (const auto& [path, access] : folder_access) out.bytes(bytes_of(path)).integer(access);
  out.end_dict().begin();
  for (const Address& address : replaces) out.text(address.hex());
  node.payload = out.end_list().end_tuple().finish();
  return node;
}

std::optional<Recipe> Recipe::of(Snapshot& snapshot) {
  for (const Node& node : snapshot.reader().nodes(snapshot.attachments())) {
    if (node.kind != kRecipeKind) continue;
    try {
      return parse_recipe(node);
    } catch (const FormatError& error) {
      throw CorruptError("the list of files of " + quote(snapshot.record().name.text) +
                         " is damaged: " + error.what());
    }
  }
  return std::nullopt;
}

Snapshot open_exactly(const Store& store, const std::string& name) {
  Reader reader = store.reader();
  NameRecord record = reader.resolve({kSnapshots, name});
  return {std::move(reader), std::move(record)};
}

std::string without_spare_slash(const Store& store, const std::string& name) {
  const bool has_one = name.size() > 1 && name.ends_with('/') && !store.contains(name);
  return name.substr(0, name.size() - (has_one ? 1 : 0));
}

std::string member_name(const std::string& name, const std::string& path) {
  return name + "/" + escape_for_name(path);
}

}  // namespace tensorcas::files
