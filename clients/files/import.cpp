#include <algorithm>
#include <cstring>

#include "clients/files/model_folder.h"
#include "clients/files/snapshot_builder.h"
#include "tensorcas/display.h"
#include "tensorcas/files.h"

namespace tensorcas::files {
namespace {

/// A problem with what is being imported, as opposed to one with the store.
struct BadInput : std::exception {
  explicit BadInput(std::exception_ptr error) : cause(std::move(error)) {}
  std::exception_ptr cause;
};

template <class Read>
auto reading_input(const Read& read) {
  try {
    return read();
  } catch (const InvalidArgumentError& error) {
    throw BadInput(
        std::make_exception_ptr(FormatError(std::string("it is damaged: ") + error.what())));
  } catch (const Error&) {
    throw BadInput(std::current_exception());
  } catch (const fs::filesystem_error& error) {
    throw BadInput(std::make_exception_ptr(IoError(error.code().value(), error.code().message())));
  }
}

[[noreturn]] void refuse_input(const std::string& reason) {
  throw BadInput(std::make_exception_ptr(FormatError(reason)));
}

/// The files and folders of a snapshot that is not committed yet, relative to its own folder.
struct Owner {
  fs::path folder;
  std::vector<std::string> files{};
  std::vector<std::string> folders{};
  std::map<std::string, Address> members{};

  std::string relative(const fs::path& path) const { return path.lexically_relative(folder); }
};

class Importer {
 public:
  Importer(const Store& store, fs::path root, const std::string& name, const ImportOptions& options)
      : store_(store), root_(std::move(root)), name_(name), options_(options) {
    if (!options.hooks.progress) return;
    hooks_.progress = [this](std::uint64_t done, std::uint64_t /*of_one_snapshot*/) {
      options_.hooks.progress(std::min(result_.logical_bytes + done, total_bytes_), total_bytes_);
    };
  }

  ImportResult run() && {
    try {
      std::error_code error;
      if (is_the_store(root_)) refuse_input("it is the store itself");
      if (!fs::is_directory(root_, error)) {
        total_bytes_ = fs::file_size(root_, error);
        import_file(root_, std::nullopt);
        return std::move(result_);
      }
      before_ = survey();
      for (const auto& [path, stamp] : before_) total_bytes_ += std::get<0>(stamp);
      import_folder(root_, nullptr, std::nullopt);
    } catch (const BadInput& bad) {
      if (result_.names.empty()) rethrow_for(root_, bad);
      note(root_, bad);
    }
    return std::move(result_);
  }

 private:
  using Previous = std::optional<std::string>;
  /// The size, inode and change time of each file.
  using Survey = std::map<std::string, std::tuple<std::uint64_t, ino_t, time_t, std::int64_t>>;

  void import_file(const fs::path& path, const Previous& previous) {
    SnapshotBuilder builder(store_, options_.parent ? options_.parent : previous, hooks_);
    const SnapshotBuilder::Added added = add(builder, path, path.filename());
    for (const FileTensor& tensor : added.contents.tensors) builder.use(added, tensor);
    commit(builder, path, added.contents.structure);
  }

  /// Returns whether the folder became a snapshot. If not, `outer` has taken its plain files.
  bool import_folder(const fs::path& folder, Owner* outer, const Previous& previous) {
    std::vector<fs::directory_entry> entries;
    std::set<std::string> file_names;
    reading_input([&] {
      for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
        std::error_code error;
        if (entries.emplace_back(entry).is_regular_file(error))
          file_names.insert(entry.path().filename());
      }
    });
    // By the numbers in their names, so that each checkpoint follows the one that it resembles.
    std::ranges::sort(entries, [](const auto& a, const auto& b) {
      return strverscmp(a.path().c_str(), b.path().c_str()) < 0;
    });

    std::optional<ModelFolder> model;
    std::optional<BadInput> refusal;
    try {
      model = reading_input([&] { return ModelFolder::in(folder, file_names); });
    } catch (const BadInput& bad) {
      refusal = bad;
    }
    const bool keeps_its_files = model || refusal;
    Owner own{folder};
    Owner& owner = keeps_its_files || outer == nullptr ? own : *outer;
    if (&owner == outer) owner.folders.push_back(owner.relative(folder));
    import_entries(entries, owner, keeps_its_files);
    if (&owner == outer) return false;

    for (const auto& [member, address] : own.members) {
      if (outer != nullptr) outer->members[outer->relative(folder / member)] = address;
    }
    if (refusal) throw BadInput(*refusal);
    commit_folder(own, model.value_or(ModelFolder{}), previous);
    return true;
  }

  void import_entries(std::span<const fs::directory_entry> entries, Owner& owner,
                      bool keeps_its_files) {
    Previous previous;
    for (const fs::directory_entry& entry : entries) {
      const fs::path& path = entry.path();
      try {
        std::error_code error;
        if (entry.is_directory(error)) {
          if (is_the_store(path)) {
            result_.failures.push_back(
                {path, "it is the store itself; do not delete it with the folder"});
            continue;
          }
          if (entry.is_symlink(error))
            refuse_input("it is a link to a folder; import that folder itself");
          if (!import_folder(path, &owner, previous)) continue;
        } else if (keeps_its_files ||
                   !reading_input([&] { return may_be_checkpoint(File::open(path)); })) {
          owner.files.push_back(owner.relative(path));
          continue;
        } else {
          import_file(path, previous);
        }
        owner.members[owner.relative(path)] = last_address_;
        previous = result_.names.back();
      } catch (const BadInput& bad) {
        owner.members[owner.relative(path)] = {};
        note(path, bad);
      }
    }
  }

  void commit_folder(Owner& own, const ModelFolder& model, const Previous& previous) {
    SnapshotBuilder builder(store_, options_.parent ? options_.parent : previous, hooks_);
    std::map<std::string, SnapshotBuilder::Added> weights;
    for (const std::string& path : own.files) {
      try {
        SnapshotBuilder::Added added = add(builder, own.folder / path, path);
        if (model.weight_files.contains(path)) weights.emplace(path, std::move(added));
      } catch (const BadInput& bad) {
        if (model.weight_files.contains(path))
          reading_input([&] { rethrow_for(path, bad, "its file "); });
        own.members[path] = {};
        note(own.folder / path, bad);
      }
    }
    if (result_.names.empty() && builder.recipe().files.empty() && !result_.failures.empty()) {
      const auto& [path, reason] = result_.failures.front();
      refuse_input("nothing in it can be imported; for " + quote(path) + ", " + reason);
    }
    if (own.folder == root_) note_changes(own, builder.recipe());
    builder.recipe().is_folder = true;
    builder.recipe().folders = std::move(own.folders);
    builder.recipe().members = std::move(own.members);
    commit(builder, own.folder, use_weights(builder, model, weights));
  }

  /// Returns the structure.
  static Bytes use_weights(SnapshotBuilder& builder, const ModelFolder& model,
                           const std::map<std::string, SnapshotBuilder::Added>& weights) {
    Contents nothing;
    nothing.make_opaque("it is a folder with no model of its own");
    if (weights.empty()) return nothing.structure;
    if (model.weight_map.empty()) {
      const SnapshotBuilder::Added& only = weights.begin()->second;
      for (const FileTensor& tensor : only.contents.tensors) builder.use(only, tensor);
      return only.contents.structure;
    }
    std::vector<std::pair<const SnapshotBuilder::Added*, const FileTensor*>> mapped;
    std::map<std::string, std::string> homes = model.weight_map;  // It may have left some out.
    for (const auto& [shard, added] : weights) {
      for (const FileTensor& tensor : added.contents.tensors) {
        if (tensor.key.size() == 1 &&
            homes.emplace(to_string(tensor.key), shard).first->second == shard)
          mapped.emplace_back(&added, &tensor);
      }
    }
    if (mapped.size() != homes.size()) {
      nothing.make_opaque("its shards do not hold every tensor that its index names");
      return nothing.structure;
    }
    for (const auto& [added, tensor] : mapped) builder.use(*added, *tensor);
    return {};
  }

  static SnapshotBuilder::Added add(SnapshotBuilder& builder, const fs::path& path,
                                    const std::string& as) {
    const File file = reading_input([&] { return File::open(path); });
    auto outcome = builder.add(file, reading_input([&] { return inspect(file); }), as);
    if (const auto* problem = std::get_if<std::string>(&outcome)) refuse_input(*problem);
    return std::get<SnapshotBuilder::Added>(std::move(outcome));
  }

  void commit(SnapshotBuilder& builder, const fs::path& path, ByteSpan structure) {
    const std::size_t files = builder.recipe().files.size();
    const std::string name =
        path == root_ ? name_ : member_name(name_, path.lexically_relative(root_));
    check_replaceable(name, builder.recipe());
    const NameRecord record = builder.commit(name, structure);
    last_address_ = record.address;
    result_.names.push_back(record.name.text);
    result_.files += files;
    result_.logical_bytes += record.logical_bytes;
    result_.stored_bytes += record.stored_bytes;
  }

  /// Refuses to replace what may be the only copy of a file whose original is gone.
  void check_replaceable(const std::string& name, const Recipe& recipe) const {
    if (options_.overwrite || !store_.contains(name)) return;
    try {
      Snapshot snapshot = store_.open(name);
      const std::optional<Recipe> old = Recipe::of(snapshot);
      if (old && recipe.covers(*old)) return;
    } catch (const CorruptError&) {
      return;  // It can give no file back, and importing again is how it heals.
    }
    throw BadInput(std::make_exception_ptr(
        InvalidArgumentError("the snapshot " + quote(name) +
                             " holds something else, which would be lost; choose another name, or "
                             "ask to overwrite it")));
  }

  [[noreturn]] static void rethrow_for(const fs::path& path, const BadInput& bad,
                                       const std::string& lead = "cannot import ") {
    try {
      std::rethrow_exception(bad.cause);
    } catch (Error& error) {
      error.add_context(lead + quote(path.native()));
      throw;
    }
  }

  void note(const fs::path& path, const BadInput& bad) {
    try {
      std::rethrow_exception(bad.cause);
    } catch (const Error& error) {
      result_.failures.push_back({path, error.what()});
    }
  }

  bool is_the_store(const fs::path& path) const {
    std::error_code error;
    return fs::equivalent(path, store_.location(), error);
  }

  Survey survey() const {
    Survey files;
    std::error_code error;
    for (fs::recursive_directory_iterator
             entry(root_, fs::directory_options::skip_permission_denied, error),
         end;
         !error && entry != end; entry.increment(error)) {
      struct stat status {};
      if (stat(entry->path().c_str(), &status) != 0) continue;
      if (S_ISDIR(status.st_mode) && is_the_store(*entry)) entry.disable_recursion_pending();
      if (!S_ISREG(status.st_mode)) continue;
      files[entry->path()] = {status.st_size, status.st_ino, status.st_ctim.tv_sec,
                              status.st_ctim.tv_nsec};
    }
    return files;
  }

  /// A file that the store lacks becomes a failed member, so that no export replaces it unawares.
  void note_changes(Owner& root, const Recipe& recipe) {
    std::set<std::string> failed;
    for (const auto& [path, reason] : result_.failures) failed.insert(path);
    std::set<std::string> stored;
    for (const FileRecipe& file : recipe.files) stored.insert(file.path);
    for (const auto& [path, stamp] : survey()) {
      const auto earlier = before_.find(path);
      if ((earlier != before_.end() && earlier->second == stamp) || failed.contains(path)) continue;
      result_.failures.push_back(
          {path, "it was written during the import; import it when it is finished"});
      if (!stored.contains(root.relative(path))) root.members.try_emplace(root.relative(path));
    }
  }

  const Store& store_;
  fs::path root_;
  const std::string& name_;
  const ImportOptions& options_;
  Hooks hooks_;
  Survey before_;
  std::uint64_t total_bytes_ = 0;
  Address last_address_;
  ImportResult result_;
};

}  // namespace
}  // namespace tensorcas::files

tensorcas::ImportResult tensorcas::import_path(const Store& store, const std::string& path,
                                               const std::string& name,
                                               const ImportOptions& options) {
  if (path.empty() || path.find('\0') != std::string::npos) {
    throw InvalidArgumentError(quote(path) + " is not a path; name a file or a folder to import");
  }
  if (name.empty() || !is_utf8(name)) {
    throw InvalidArgumentError(quote(name) + " cannot be a name; give one of UTF-8 text");
  }
  store.wait(options.hooks);
  const std::size_t end = std::max<std::size_t>(path.find_last_not_of('/') + 1, 1);
  return files::Importer(store, path.substr(0, end), name, options).run();
}
