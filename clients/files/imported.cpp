#include "clients/files/imported.h"

#include "support/text.h"
#include "tensorcas/files.h"

namespace tensorcas::files {
namespace {

/// `spelling` is a path as it appears in names. Nothing if the folder has no such file or folder.
std::optional<Recipe> part_of_recipe(const Recipe& whole, const std::string& spelling) {
  const auto is_it = [&](const std::string& path) { return escape_for_name(path) == spelling; };
  const auto file = std::ranges::find_if(whole.files, is_it, &FileRecipe::path);
  const auto folder = std::ranges::find_if(whole.folders, is_it);
  if (file == whole.files.end() && folder == whole.folders.end()) return std::nullopt;
  const std::string& path = file != whole.files.end() ? file->path : *folder;

  // It is no more open on its own than it was within its folders.
  mode_t reach = kAnyAccess;
  for (fs::path above = path; !above.empty();) {
    above = above.parent_path();
    reach &= reaching_into(whole.access_to_folder(above));
  }
  if (file != whole.files.end()) {
    Recipe alone{.files = {*file}};
    alone.files.front().access &= reach;
    return alone;
  }
  const std::string prefix = path + '/';
  Recipe part{.is_folder = true, .folder_access = {{"", whole.access_to_folder(path) & reach}}};
  for (const FileRecipe& each : whole.files) {
    if (each.path.starts_with(prefix)) part.files.emplace_back(each).path.erase(0, prefix.size());
  }
  for (const std::string& each : whole.folders) {
    if (!each.starts_with(prefix)) continue;
    part.folders.push_back(each.substr(prefix.size()));
    part.folder_access[part.folders.back()] = whole.access_to_folder(each);
  }
  for (const auto& [member, address] : whole.members) {
    if (member.starts_with(prefix)) part.members[member.substr(prefix.size())] = address;
  }
  return part;
}

Imported must_be_imported(const Store& store, const std::string& name) {
  if (std::optional<Imported> imported = open_imported(store, name)) return std::move(*imported);
  store.open(name);  // It says what is near, if there is no such name.
  throw InvalidArgumentError(quote(name) +
                             " was not imported, so it has no files; load or export it instead");
}

std::vector<std::string> paths_in(const Store& store, const std::string& name,
                                  const Recipe& recipe) {
  if (!recipe.is_folder) return {fs::path(recipe.files.front().path).filename()};
  std::set<std::string> paths;
  for (const FileRecipe& file : recipe.files) paths.insert(file.path);
  for (const auto& [member, address] : recipe.members) {
    if (!store.contains(member_name(name, member))) continue;
    const std::optional<Imported> own = open_imported(store, member_name(name, member));
    if (!own) continue;
    for (const FileRecipe& file : own->recipe.files)
      paths.insert(own->recipe.is_folder ? member + '/' + file.path : member);
  }
  return {paths.begin(), paths.end()};
}

}  // namespace

std::optional<Imported> open_imported(const Store& store, const std::string& name) {
  for (std::size_t end = name.size(); end > 0 && end != std::string::npos;
       end = name.rfind('/', end - 1)) {
    if (!store.contains(name.substr(0, end))) continue;
    Snapshot snapshot = open_exactly(store, name.substr(0, end));
    std::optional<Recipe> recipe = Recipe::of(snapshot);
    if (recipe && end < name.size())
      recipe = recipe->is_folder ? part_of_recipe(*recipe, name.substr(end + 1)) : std::nullopt;
    if (recipe) return Imported{std::move(snapshot), std::move(*recipe)};
    if (end == name.size()) break;
  }
  return std::nullopt;
}

}  // namespace tensorcas::files

std::vector<std::string> tensorcas::list_files(const Store& store, const std::string& name) {
  const std::string found = files::without_spare_slash(store, name);
  return files::paths_in(store, found, files::must_be_imported(store, found).recipe);
}

void tensorcas::read_file(const Store& store, const std::string& name, const std::string& path,
                          const std::function<void(ByteSpan)>& consume) {
  using namespace files;
  const std::string folder = without_spare_slash(store, name);
  const std::string normal = fs::path(path).lexically_normal();
  std::optional<Imported> file = open_imported(store, member_name(folder, normal));
  if (!file) {
    Imported whole = must_be_imported(store, folder);
    const std::vector<std::string> paths = paths_in(store, folder, whole.recipe);
    if (whole.recipe.is_folder || paths.front() != normal) {
      const std::string hint = suggest(normal, paths);
      throw NotFoundError(
          quote(name) + " has no file " + quote(path) +
          (hint.empty() ? "; 'tensorcas files' and files() list those it has" : hint));
    }
    file.emplace(std::move(whole));
  }
  if (file->recipe.is_folder) {
    throw InvalidArgumentError(quote(path) + " of " + quote(name) +
                               " is a folder; name a file in it, or export it");
  }
  rebuild(file->recipe.files.front(), file->snapshot.reader(),
          [&](std::uint64_t /*offset*/, ByteSpan bytes) { consume(bytes); });
}
