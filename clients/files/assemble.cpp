#include "clients/files/assemble.h"

#include <algorithm>

#include "clients/files/bad_input.h"
#include "clients/files/model_folder.h"
#include "clients/files/snapshot_builder.h"
#include "tensorcas/display.h"

namespace tensorcas::files {
namespace {

/// A member has the second name if the first was taken by the checkpoint that it was to replace.
std::array<std::string, 2> names_for_member(const std::string& name, const std::string& path) {
  return {member_name(name, path), member_name(name, path) + "~"};
}

void add_folders_above(const fs::path& path, std::set<std::string>& folders) {
  for (fs::path each = path.parent_path(); !each.empty(); each = each.parent_path())
    folders.insert(each);
}

ModelFolder model_among(const FolderParts& parts) {
  if (!parts.members.empty()) return {};
  std::set<std::string> names;
  for (const auto& [path, source] : parts.files) names.insert(path);
  std::erase_if(names, [](const std::string& path) { return fs::path(path).has_parent_path(); });
  return ModelFolder::in(parts.folder, names).value_or(ModelFolder{});
}

/// Returns the structure of the folder's own snapshot.
Bytes add_own_files(SnapshotBuilder& builder, const std::string& name, const FolderParts& parts) {
  const ModelFolder model = model_among(parts);
  std::map<std::string, SnapshotBuilder::Added> weights;
  for (const auto& [path, source] : parts.files) {
    try {
      SnapshotBuilder::Added added = builder.add(source, path);
      if (model.weight_files.contains(path)) weights.emplace(path, std::move(added));
    } catch (const BadInput& bad) {
      bad.rethrow_with("cannot store " + quote(parts.folder + "/" + path));
    }
  }
  if (parts.members.empty()) return builder.use_weights(model.weight_map, weights);
  const auto is_model = [](const auto& each) {
    return each.first.find("model") != std::string::npos;
  };
  const auto first = std::ranges::find_if(parts.members, is_model);
  const std::string& example =
      (first != parts.members.end() ? *first : *parts.members.begin()).second;
  ParsedFile nothing;
  nothing.make_opaque("its tensors are in snapshots below it, such as " +
                      quote(example.substr(name.size() + 1)) +
                      ", which load under their full names");
  return nothing.structure;
}

std::vector<Name> members_to_drop(const Store& store, const std::string& name,
                                  const FolderParts& parts) {
  std::set<std::string> dropped;
  try {
    Snapshot old = open_exactly(store, name);
    for (const auto& [path, address] : Recipe::of(old).value_or(Recipe{}).members) {
      for (const std::string& each : names_for_member(name, path)) dropped.insert(each);
    }
  } catch (const NotFoundError&) {
    return {};
  } catch (const CorruptError&) {
    return {};  // A damaged checkpoint must not keep its replacement from being saved.
  }
  for (const auto& [path, member] : parts.members) dropped.erase(member);
  std::vector<Name> names;
  names.reserve(dropped.size());
  for (const std::string& each : dropped) names.push_back({kSnapshots, each});
  return names;
}

}  // namespace

Address assemble_folder(const Store& store, const std::string& name, const FolderParts& parts) {
  SnapshotBuilder builder(store, parts.members.empty() ? store.parent_for(name) : std::nullopt, {});
  const Bytes structure = add_own_files(builder, name, parts);

  Recipe& recipe = builder.recipe();
  std::set<std::string> folders(parts.distributed.begin(), parts.distributed.end());
  for (const auto& [path, source] : parts.files) add_folders_above(path, folders);
  for (const auto& [path, member] : parts.members) {
    add_folders_above(path, folders);
    recipe.members[path] = store.reader().resolve({kSnapshots, member}).address;
  }
  recipe.is_folder = true;
  recipe.folders.assign(folders.begin(), folders.end());
  recipe.folder_access[""] = parts.access & kAnyAccess;
  return builder.replace(name, structure, parts.meta, members_to_drop(store, name, parts));
}

std::map<std::string, std::string> saved_members(const Store& store, const std::string& name,
                                                 const Recipe& recipe) {
  std::map<std::string, std::string> saved;
  for (const auto& [path, address] : recipe.members) {
    for (const std::string& each : names_for_member(name, path)) {
      const std::optional<NameRecord> record = store.find({kSnapshots, each});
      if (!record || record->address != address) continue;
      if (Snapshot(store.reader(), *record).attachments().empty()) saved.emplace(path, each);
    }
  }
  return saved;
}

}  // namespace tensorcas::files
