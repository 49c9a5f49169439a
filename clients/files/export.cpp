#include <algorithm>
#include <utility>

#include "clients/files/assemble.h"
#include "clients/files/atomic_output.h"
#include "clients/files/convert.h"
#include "clients/files/recipe.h"
#include "clients/structure/values.h"
#include "tensorcas/display.h"
#include "tensorcas/files.h"

namespace tensorcas::files {
namespace {

/// Writes the file in windows, each filled by one read of the store.
void rebuild(const FileRecipe& recipe, Reader& reader, const fs::path& path,
             const OnWritten& on_written) {
  const File file = File::create(path, recipe.is_executable, recipe.access);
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
    clip(segment, recipe.segments.end(),
         [&](const auto& each, std::uint64_t skip, MutableByteSpan into) {
           reads.push_back({each.storage, skip, {into.data(), into.size()}});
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

    file.write(begin, ByteSpan(window).first(end - begin));
    on_written(end - begin);
  }
  file.set_modified(recipe.modified_ns);
  file.sync();
}

/// A folder above it that no recipe describes is the owner's alone.
void make_folder(const fs::path& folder, mode_t access) {
  std::vector<fs::path> missing;
  std::error_code error;
  for (fs::path each = folder; !fs::exists(each, error) && !error; each = each.parent_path())
    missing.push_back(each);
  throw_if_failed(error, "create the folder", folder);
  for (; !missing.empty(); missing.pop_back()) {
    if (mkdir(missing.back().c_str(), S_IRWXU | (missing.size() == 1 ? access : 0)) != 0)
      throw_errno("create the folder", missing.back());
  }
}

/// A conversion is open to those who could read all the checkpoint files that it may come from.
mode_t access_to_checkpoints(const Recipe& recipe) {
  mode_t access = reaching_into(recipe.access_to_folder(""));
  for (const FileRecipe& file : recipe.files) {
    if (file.format != Format::kPlain) access &= file.access;
  }
  return access;
}

/// The format that the path asks for and the snapshot does not have, or else kPlain.
Format conversion_for(const fs::path& path, const std::string& name,
                      const std::optional<Recipe>& recipe) {
  const std::string suffix = path.extension();
  const bool is_torch =
      suffix == ".pt" || suffix == ".pth" || suffix == ".bin" || suffix == ".ckpt";
  const Format wanted = is_torch                   ? Format::kTorch
                        : suffix == ".safetensors" ? Format::kSafetensors
                                                   : Format::kPlain;
  if (!recipe) return wanted;
  // A folder may have such a name as "last.ckpt".
  if (recipe->is_folder) return fs::path(name).extension() == suffix ? Format::kPlain : wanted;
  const FileRecipe& file = recipe->files.front();
  return file.format == wanted || fs::path(file.path).extension() == suffix ? Format::kPlain
                                                                            : wanted;
}

/// The name of an imported checkpoint folder means its weights to a conversion, as it does to a
/// load, and otherwise all its files.
Snapshot open_for_export(const Store& store, const std::string& name, const fs::path& target,
                         const ExportOptions& options) {
  Snapshot weights = store.open(name);
  if (options.key || weights.record().name.text == name || !store.contains(name)) return weights;
  Snapshot folder = open_exactly(store, name);
  const bool is_conversion = conversion_for(target, name, Recipe::of(folder)) != Format::kPlain;
  return std::move(is_conversion ? weights : folder);
}

class Exporter {
 public:
  Exporter(const Store& store, const std::string& name, Snapshot snapshot,
           const ExportOptions& options)
      : store_(store), name_(name), options_(options), snapshot_(std::move(snapshot)) {}

  ExportResult run(const fs::path& target) && {
    total_ = snapshot_.record().logical_bytes;
    const std::optional<Recipe> imported = recipe_of_snapshot();
    const std::optional<Recipe> recipe = options_.key ? std::nullopt : imported;
    const Format format = conversion_for(target, name_, recipe);
    if (format == Format::kPlain && snapshot_.record().name.text != name_) {
      // Its weights alone would pass for all of it.
      const std::string folder = place_of(name_).folder();
      throw InvalidArgumentError(quote(name_) + " is a folder of snapshots; export " +
                                 (folder.empty() ? ""
                                                 : quote(folder.substr(0, folder.size() - 1)) +
                                                       " if that was imported, or ") +
                                 "one of them, such as " + quote(snapshot_.record().name.text));
    }
    if (format == Format::kPlain && !recipe) {
      const std::string reason =
          options_.key ? "a part can only be converted"
                       : quote(name_) + " was not imported, so it has no files to give back";
      throw InvalidArgumentError(reason + "; end the path in .safetensors or .pt");
    }
    AtomicOutput output(target, format == Format::kPlain && recipe->is_folder, options_.overwrite);
    if (format == Format::kPlain) {
      write_with_members(*recipe, output.temp_path());
    } else {
      convert(snapshot_, format, output.temp_path(),
              imported ? access_to_checkpoints(*imported) : kAnyAccess);
    }
    std::error_code error;
    if (!result_.missing.empty() && !fs::is_empty(target, error) && !error) {
      throw NotFoundError(quote(target.native()) + " was not replaced, because the store lacks " +
                          quote(result_.missing.front()) + "; export to a new folder");
    }
    output.publish();
    if (result_.missing.empty()) return std::move(result_);
    throw IncompleteError(std::to_string(result_.missing.size()) + " not in the store, such as " +
                              quote(result_.missing.front()) + "; the rest was written",
                          result_);
  }

 private:
  std::optional<Recipe> recipe_of_snapshot() {
    try {
      return Recipe::of(snapshot_);
    } catch (const CorruptError&) {
      if (!options_.key) throw;
      // A part needs only the permissions, and without them it is the owner's alone.
      return Recipe{.folder_access = {{"", 0}}};
    }
  }

  void convert(Snapshot& snapshot, Format format, const fs::path& path, mode_t access) {
    const File file = File::create(path, /*executable=*/false, access);
    try {
      const KeyPath key = options_.key ? KeyPath{*options_.key} : KeyPath{};
      const pickle::Document structure =
          structure::Structure(snapshot, {&key, 1}).into_document(key);
      result_.bytes += format == Format::kTorch
                           ? TorchWriter(snapshot).write(structure.root, file, on_written_)
                           : write_safetensors(snapshot, structure, file, on_written_);
    } catch (FormatError& error) {
      error.add_context("cannot convert " + quote(name_));
      throw;
    }
    file.sync();
    ++result_.files;
  }

  /// It has never been a file, so its path says what it is to become.
  void convert_member(const Recipe& recipe, const std::string& member, const std::string& name,
                      const fs::path& path) {
    Snapshot snapshot = open_exactly(store_, name);
    if (snapshot.record().address != recipe.members.at(member))
      return result_.missing.push_back(name);
    const mode_t access = access_to_checkpoints(recipe);
    if (std::ranges::count(recipe.folders, member) == 0) {
      const bool is_safetensors = path.extension() == ".safetensors";
      return convert(snapshot, is_safetensors ? Format::kSafetensors : Format::kTorch, path,
                     access);
    }
    const pickle::Document structure = structure::Structure(snapshot).into_document({});
    result_.bytes += write_dcp(snapshot, structure, path, access, on_written_);
    ++result_.files;
  }

  void write_with_members(const Recipe& recipe, const fs::path& path) {
    std::map<std::string, std::uint64_t> sizes;
    if (!recipe.members.empty()) {
      for (const NameRecord& record : store_.list(name_ + "/"))
        sizes[record.name.text] = record.logical_bytes;
    }
    for (const auto& [member, address] : recipe.members) {
      const auto size = sizes.find(member_name(name_, member));
      total_ += size != sizes.end() ? size->second : 0;
    }
    write(recipe, snapshot_.reader(), path);
    const std::map<std::string, std::string> saved = saved_members(store_, name_, recipe);
    for (const auto& [member, address] : recipe.members) {
      if (const auto found = saved.find(member); found != saved.end()) {
        if (!options_.skip_saved_members)
          convert_member(recipe, member, found->second, path / member);
        continue;
      }
      const std::string name = member_name(name_, member);
      std::optional<Snapshot> snapshot;
      if (sizes.contains(name)) snapshot.emplace(open_exactly(store_, name));
      const std::optional<Recipe> own = snapshot ? Recipe::of(*snapshot) : std::nullopt;
      if (own && (snapshot->record().address == address ||
                  std::ranges::count(own->replaces, address) != 0)) {
        write(*own, snapshot->reader(), path / member);
      } else {
        result_.missing.push_back(name);
      }
    }
  }

  void write(const Recipe& recipe, Reader& reader, const fs::path& path) {
    make_folder(recipe.is_folder ? path : path.parent_path(),
                recipe.is_folder ? recipe.access_to_folder("") : 0);
    for (const std::string& folder : recipe.folders)
      make_folder(path / folder, recipe.access_to_folder(folder));
    for (const FileRecipe& file : recipe.files) {
      rebuild(file, reader, recipe.is_folder ? path / file.path : path, on_written_);
      ++result_.files;
      result_.bytes += file.size;
    }
  }

  const Store& store_;
  const std::string& name_;
  const ExportOptions& options_;
  Snapshot snapshot_;
  ExportResult result_;
  std::uint64_t done_ = 0;
  std::uint64_t total_ = 0;
  OnWritten on_written_ = [this](std::uint64_t bytes) {
    done_ += bytes;
    if (options_.hooks.progress) options_.hooks.progress(done_, std::max(done_, total_));
  };
};

/// With its folder resolved, and its own name as given, so that a link there is not followed.
fs::path resolved_target(const std::string& path, const Store& store) {
  std::error_code error;
  const fs::path given = path.substr(0, path.find_last_not_of('/') + 1);
  const fs::path name = given.filename();
  if (path.find('\0') != std::string::npos || name.empty() || name == "." || name == "..") {
    throw InvalidArgumentError(quote(path) + " does not name a file or folder to write");
  }
  const fs::path target =
      fs::weakly_canonical(fs::absolute(given, error).parent_path(), error) / name;
  throw_if_failed(error, "resolve", given);
  const std::string ours = target.native() + "/";
  const std::string stores = store.location() + "/";
  if (ours.starts_with(stores) || stores.starts_with(ours)) {
    throw InvalidArgumentError(quote(path) +
                               " holds the store or lies in it; export to another place");
  }
  return target;
}

}  // namespace
}  // namespace tensorcas::files

tensorcas::ExportResult tensorcas::export_path(const Store& store, const std::string& name,
                                               const std::string& path,
                                               const ExportOptions& options) {
  const bool has_spare_slash = name.size() > 1 && name.ends_with('/') && !store.contains(name);
  const std::string found = name.substr(0, name.size() - (has_spare_slash ? 1 : 0));
  const std::filesystem::path target = files::resolved_target(path, store);
  return files::Exporter(store, found, files::open_for_export(store, found, target, options),
                         options)
      .run(target);
}
