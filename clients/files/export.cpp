#include <algorithm>
#include <utility>

#include "clients/files/assemble.h"
#include "clients/files/atomic_output.h"
#include "clients/files/convert.h"
#include "clients/files/imported.h"
#include "clients/files/model_folder.h"
#include "tensorcas/display.h"
#include "tensorcas/files.h"

namespace tensorcas::files {
namespace {

void write_file(const FileRecipe& recipe, Reader& reader, const fs::path& path,
                const OnWritten& on_written) {
  const File file = File::create(path, recipe.is_executable, recipe.access);
  rebuild(recipe, reader, [&](std::uint64_t offset, ByteSpan bytes) {
    file.write(offset, bytes);
    on_written(bytes.size());
  });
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
  Snapshot weights = store.open(name, {.survived_damage = options.hooks.survived_damage});
  if (options.key || options.max_shard_size || weights.record().name.text == name ||
      !store.contains(name))
    return weights;
  Snapshot folder = open_exactly(store, name);
  const bool is_conversion = conversion_for(target, name, Recipe::of(folder)) != Format::kPlain;
  return std::move(is_conversion ? weights : folder);
}

class Exporter {
 public:
  Exporter(const Store& store, const std::string& name, Snapshot snapshot,
           const ExportOptions& options)
      : store_(store), name_(name), options_(options), snapshot_(std::move(snapshot)) {}

  /// `names_a_folder` says that the path was given with a final slash.
  ExportResult run(const fs::path& target, bool names_a_folder) && {
    total_ = snapshot_.record().logical_bytes;
    const std::optional<Recipe> imported = recipe_of_snapshot();
    const std::optional<Recipe> recipe = options_.key ? std::nullopt : imported;
    const mode_t access = imported ? access_to_checkpoints(*imported) : kAnyAccess;
    if (options_.max_shard_size || (names_a_folder && !recipe))
      return std::move(*this).write_shards(recipe, target, access);
    const Format format = conversion_for(target, name_, recipe);
    if (format == Format::kPlain && snapshot_.record().name.text != name_) {
      // Its weights alone would pass for all of it.
      throw InvalidArgumentError(quote(name_) + " is a folder of snapshots that no import " +
                                 "describes; export one of them, such as " +
                                 quote(snapshot_.record().name.text));
    }
    if (format == Format::kPlain && !recipe) {
      const std::string reason =
          options_.key ? "a part can only be converted"
                       : quote(name_) + " was not imported, so it has no files to give back";
      throw InvalidArgumentError(
          reason + "; end the path in .safetensors or .pt, or in / for a folder of shards");
    }
    if (format == Format::kPlain) return std::move(*this).give_back(*recipe, target);
    AtomicOutput output(target, /*is_folder=*/false, options_.overwrite);
    convert(snapshot_, format, output.temp_path(), access, options_.untie);
    output.publish();
    return std::move(result_);
  }

  ExportResult give_back(const Recipe& recipe, const fs::path& target) && {
    total_ = 0;
    for (const FileRecipe& file : recipe.files) total_ += file.size;
    AtomicOutput output(target, recipe.is_folder, options_.overwrite);
    write_with_members(recipe, output.temp_path());
    if (!result_.missing.empty() && holds_files(target)) {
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

  void with_structure(Snapshot& snapshot,
                      const std::function<void(const pickle::Document&)>& write_out) {
    try {
      const KeyPath key = options_.key ? KeyPath{*options_.key} : KeyPath{};
      write_out(structure::Structure(snapshot, {&key, 1}).into_document(key));
    } catch (FormatError& error) {
      error.add_context("cannot convert " + quote(name_));
      throw;
    }
  }

  void convert(Snapshot& snapshot, Format format, const fs::path& path, mode_t access, bool untie) {
    const File file = File::create(path, /*executable=*/false, access);
    with_structure(snapshot, [&](const pickle::Document& structure) {
      if (format == Format::kTorch) {
        result_.bytes += TorchWriter(snapshot).write(structure.root, file, on_written_);
        return;
      }
      std::vector<NamedTensor> tensors = named_tensors(snapshot, structure);
      const TiedKeys tied = untie ? TiedKeys() : drop_tied(tensors, snapshot.entries());
      result_.bytes += write_safetensors(snapshot.reader(), tensors, file, on_written_, tied);
    });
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
      // The trainer chose its keys.
      return convert(snapshot, is_safetensors ? Format::kSafetensors : Format::kTorch, path, access,
                     /*untie=*/true);
    }
    const pickle::Document structure = structure::Structure(snapshot).into_document({});
    result_.bytes += write_dcp(snapshot, structure, path, access, on_written_);
    ++result_.files;
  }

  /// An imported model's config and tokenizer come along, and its checkpoints and indexes do not.
  ExportResult write_shards(const std::optional<Recipe>& recipe, const fs::path& target,
                            mode_t access) && {
    constexpr std::uint64_t kDefaultShardSize = 5'000'000'000;
    ShardedModel model{.max_shard_size = options_.max_shard_size.value_or(kDefaultShardSize),
                       .access = access,
                       .untie = options_.untie};
    if (model.max_shard_size == 0)
      throw InvalidArgumentError("the size of a shard is 0; give one such as 5GB");
    Recipe companions{.is_folder = true,
                      .folder_access = {{"", reaching_into(access | access >> 2)}}};
    const bool is_folder = recipe && recipe->is_folder;
    bool has_weights = false;
    bool has_adapter = false;
    for (const FileRecipe& file : is_folder ? recipe->files : std::vector<FileRecipe>()) {
      const std::string& path = file.path;
      if (path.starts_with("diffusion_pytorch_model")) model.stem = "diffusion_pytorch_model";
      has_adapter = has_adapter || path.starts_with("adapter_model.");
      has_weights = has_weights || (model_variant_of(path) && !path.starts_with("adapter_model."));
      const bool is_plain =
          file.format == Format::kPlain && !model_variant_of(path) && path != ".metadata";
      if (path.find('/') == std::string::npos && (is_plain || path.starts_with("adapter_model.")))
        companions.files.push_back(file);
    }
    if (has_adapter && !has_weights) {
      throw InvalidArgumentError(quote(name_) + " is an adapter, which PEFT cannot load in " +
                                 "shards; export it without a size, as it was imported");
    }
    AtomicOutput output(target, /*is_folder=*/true, options_.overwrite);
    model.folder = output.temp_path();
    write(companions, snapshot_.reader(), model.folder);
    with_structure(snapshot_, [&](const pickle::Document& structure) {
      const ExportResult shards = write_sharded_model(snapshot_, structure, model, on_written_);
      result_.files += shards.files;
      result_.bytes += shards.bytes;
    });
    output.publish();
    return std::move(result_);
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
      write_file(file, reader, recipe.is_folder ? path / file.path : path, on_written_);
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

}  // namespace
}  // namespace tensorcas::files

tensorcas::ExportResult tensorcas::export_path(const Store& store, const std::string& name,
                                               const std::string& path,
                                               const ExportOptions& options) {
  using namespace files;
  const std::string found = without_spare_slash(store, name);
  const fs::path target = resolved_target(path, store);
  if (!options.key && !options.max_shard_size && !store.contains(found)) {
    std::optional<Imported> part = open_imported(store, found);
    if (part && conversion_for(target, found, part->recipe) == Format::kPlain)
      return Exporter(store, found, std::move(part->snapshot), options)
          .give_back(part->recipe, target);
  }
  return Exporter(store, found, open_for_export(store, found, target, options), options)
      .run(target, path.ends_with('/'));
}
