#include <algorithm>

#include "clients/files/bad_input.h"
#include "clients/files/dcp_reader.h"
#include "clients/files/model_folder.h"
#include "clients/files/snapshot_builder.h"
#include "support/text.h"
#include "tensorcas/display.h"
#include "tensorcas/files.h"

namespace tensorcas::files {
namespace {

/// The files and folders of a snapshot that is not committed yet, relative to its own folder.
struct PendingFolder {
  fs::path folder;
  std::vector<std::string> files{};
  std::vector<std::string> folders{};
  std::map<std::string, Address> members{};
  std::map<std::string, mode_t> folder_access{};

  std::string relative(const fs::path& path) const { return path.lexically_relative(folder); }
};

bool is_the_store(const fs::path& path, const Store& store) {
  std::error_code error;
  return fs::equivalent(path, store.location(), error);
}

/// The regular files at any depth, but for the store's and those out of reach. Comparing two scans
/// shows which files were written during an import.
std::map<std::string, FileVersion> scan_folder(const fs::path& folder, const Store& store) {
  std::map<std::string, FileVersion> files;
  std::error_code error;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied,
                                         error);
  for (; !error && entry != fs::end(entry); entry.increment(error)) {
    const std::optional<FileVersion> version = version_at(*entry);
    if (version) files[entry->path()] = *version;
    if (!version && is_the_store(*entry, store)) entry.disable_recursion_pending();
  }
  return files;
}

/// The name with its step in the place of every number that changes, such as a loss before it.
std::string sorting_name(const fs::path& path) {
  const RunPlace place = place_of(path.filename().native());
  if (!place.step) return path.filename();
  std::string name;
  for (const char byte : place.run)
    name += byte == '\0' ? std::to_string(*place.step) : std::string(1, byte);
  return name;
}

/// Each checkpoint then follows the one that it resembles, and the latest is saved last. File times
/// play no part: an old step that was copied or downloaded last looks exactly like a rollback.
bool was_saved_earlier(const fs::path& a, const fs::path& b) {
  const auto ends_a_run = [](const fs::path& path) {
    const std::string stem = path.stem();
    return std::ranges::any_of(std::array{"last", "latest", "final"}, [&](const char* word) {
      return stem.starts_with(word) || stem.ends_with(word);
    });
  };
  if (ends_a_run(a) != ends_a_run(b)) return ends_a_run(b);
  const int order = strverscmp(sorting_name(a).c_str(), sorting_name(b).c_str());
  return (order != 0 ? order : strverscmp(a.c_str(), b.c_str())) < 0;
}

/// Returns the snapshot's structure, and notes in `shards` which files it has added.
Bytes add_dcp_folder(const PendingFolder& own, SnapshotBuilder& builder,
                     std::set<std::string>& shards) {
  const std::set<std::string> present(own.files.begin(), own.files.end());
  std::map<std::string, std::optional<FileVersion>> versions;
  ParsedFiles dcp = reading_input([&] {
    return read_dcp([&](const std::string& path) -> std::optional<File> {
      if (!present.contains(path)) return std::nullopt;
      versions[path] = version_at(own.folder / path);
      return File::open(own.folder / path);
    });
  });
  shards.insert(dcp.paths.begin(), dcp.paths.end());
  Bytes structure = builder.use_all(builder.add(own.folder, std::move(dcp)));
  for (const auto& [path, version] : versions) {
    if (version_at(own.folder / path) == version) continue;
    refuse_input("its file " + quote(path) +
                 " changed while it was being read; import it when it is finished");
  }
  return structure;
}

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
      if (is_the_store(root_, store_)) refuse_input("it is the store itself");
      if (!fs::is_directory(root_, error)) {
        total_bytes_ = fs::file_size(root_, error);
        import_file(root_, std::nullopt);
        return std::move(result_);
      }
      before_ = scan_folder(root_, store_);
      for (const auto& [path, version] : before_) total_bytes_ += std::get<0>(version);
      import_folder(root_, nullptr, std::nullopt);
    } catch (const BadInput& bad) {
      if (result_.names.empty()) bad.rethrow_with("cannot import " + quote(root_.native()));
      note(root_, bad);
    }
    restore_order();
    return std::move(result_);
  }

 private:
  using Previous = std::optional<std::string>;

  std::string name_of(const fs::path& path) const {
    return path == root_ ? name_ : member_name(name_, path.lexically_relative(root_));
  }

  /// A file in a checkpoint's folder resembles its like in the checkpoint before, not its
  /// neighbour.
  Previous parent_of(const fs::path& path, const Previous& previous) const {
    if (options_.parent) return options_.parent;
    const std::string name = name_of(path);
    const RunPlace place = place_of(name);
    const bool is_in_a_run = place.checkpoint != name || place.step;
    const Previous in_its_run = is_in_a_run ? store_.parent_for(name) : std::nullopt;
    return in_its_run ? in_its_run : previous;
  }

  void import_file(const fs::path& path, const Previous& previous) {
    SnapshotBuilder builder(store_, parent_of(path, previous), hooks_);
    const SnapshotBuilder::Added added = builder.add(path, path.filename());
    commit(builder, path, builder.use_all(added));
  }

  /// Returns whether the folder became a snapshot. If not, `outer` has taken its plain files.
  bool import_folder(const fs::path& folder, PendingFolder* outer, const Previous& previous) {
    std::vector<fs::directory_entry> entries;
    std::set<std::string> file_names;
    reading_input([&] {
      for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
        std::error_code error;
        if (entries.emplace_back(entry).is_regular_file(error))
          file_names.insert(entry.path().filename());
      }
    });
    std::ranges::sort(entries, was_saved_earlier);

    std::optional<ModelFolder> model;
    std::optional<BadInput> refusal;
    try {
      model = reading_input([&] { return ModelFolder::in(folder, file_names); });
    } catch (const BadInput& bad) {
      refusal = bad;
    }
    const bool keeps_its_files = model || refusal;
    PendingFolder own{folder};
    PendingFolder& owner = keeps_its_files || outer == nullptr ? own : *outer;
    owner.folder_access[&owner == outer ? owner.relative(folder) : ""] =
        reading_input([&] { return access_to(folder); });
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

  void import_entries(std::span<const fs::directory_entry> entries, PendingFolder& owner,
                      bool keeps_its_files) {
    Previous previous;
    for (const fs::directory_entry& entry : entries) {
      const fs::path& path = entry.path();
      try {
        std::error_code error;
        if (entry.is_directory(error)) {
          if (is_the_store(path, store_)) {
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

  void commit_folder(PendingFolder& own, const ModelFolder& model, const Previous& previous) {
    SnapshotBuilder builder(store_, parent_of(own.folder, previous), hooks_);
    std::map<std::string, SnapshotBuilder::Added> weights;
    std::set<std::string> shards;
    const Bytes state = model.is_distributed ? add_dcp_folder(own, builder, shards) : Bytes();
    for (const std::string& path : own.files) {
      if (shards.contains(path)) continue;
      try {
        SnapshotBuilder::Added added = builder.add(own.folder / path, path);
        if (model.weight_files.contains(path)) weights.emplace(path, std::move(added));
      } catch (const BadInput& bad) {
        if (model.weight_files.contains(path)) {
          reading_input([&] { bad.rethrow_with("its file " + quote(path)); });
        }
        own.members[path] = {};
        note(own.folder / path, bad);
      }
    }
    if (result_.names.empty() && builder.recipe().files.empty() && !result_.failures.empty()) {
      const auto& [path, reason] = result_.failures.front();
      refuse_input("nothing in it can be imported; for " + quote(path) + ", " + reason);
    }
    if (own.folder == root_) note_changes(own, builder.recipe());
    builder.recipe().folder_access = std::move(own.folder_access);
    builder.recipe().is_folder = true;
    builder.recipe().folders = std::move(own.folders);
    builder.recipe().members = std::move(own.members);
    commit(builder, own.folder,
           model.is_distributed ? state : builder.use_weights(model.weight_map, weights));
  }

  void commit(SnapshotBuilder& builder, const fs::path& path, ByteSpan structure) {
    const std::size_t files = builder.recipe().files.size();
    const std::string name = name_of(path);
    const std::optional<NameRecord> before = store_.find({kSnapshots, name});
    const NameRecord record = builder.commit(name, path, structure, options_.overwrite);
    const bool kept_its_place = before && before->saved_at_ns == record.saved_at_ns;
    if (!out_of_order_.empty() || (kept_its_place && has_added_)) out_of_order_.push_back(name);
    has_added_ = has_added_ || !kept_its_place;
    last_address_ = record.address;
    result_.names.push_back(record.name.text);
    result_.files += files;
    result_.logical_bytes += record.logical_bytes;
    result_.stored_bytes += record.stored_bytes;
  }

  /// A checkpoint that was imported before has kept its place. But an older one that a prune had
  /// removed is now behind it, and would pass for the latest.
  void restore_order() const {
    if (out_of_order_.empty()) return;
    store_.begin().commit([&](const FindName& find) {
      NameChanges changes;
      for (const std::string& name : out_of_order_) {
        if (auto record = find({kSnapshots, name})) changes.set.push_back(std::move(*record));
      }
      return changes;
    });
  }

  void note(const fs::path& path, const BadInput& bad) {
    result_.failures.push_back({path, bad.reason});
  }

  /// A file that the store lacks becomes a failed member, so that no export replaces it unawares.
  void note_changes(PendingFolder& root, const Recipe& recipe) {
    std::set<std::string> failed;
    for (const auto& [path, reason] : result_.failures) failed.insert(path);
    std::set<std::string> stored;
    for (const FileRecipe& file : recipe.files) stored.insert(file.path);
    for (const auto& [path, version] : scan_folder(root_, store_)) {
      const auto earlier = before_.find(path);
      if ((earlier != before_.end() && earlier->second == version) || failed.contains(path))
        continue;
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
  std::map<std::string, FileVersion> before_;
  std::uint64_t total_bytes_ = 0;
  Address last_address_;
  bool has_added_ = false;
  std::vector<std::string> out_of_order_;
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
  std::exception_ptr earlier_failure;  // It must not keep these files out of the store.
  try {
    store.wait(options.hooks);
  } catch (const Error&) {
    earlier_failure = std::current_exception();
  }
  const std::size_t end = std::max<std::size_t>(path.find_last_not_of('/') + 1, 1);
  ImportResult result = files::Importer(store, path.substr(0, end), name, options).run();
  if (earlier_failure) std::rethrow_exception(earlier_failure);
  if (result.failures.empty()) return result;
  const auto& [file, reason] = result.failures.front();
  throw IncompleteError(std::to_string(result.failures.size()) + " not imported, such as " +
                            quote(file) + ": " + reason,
                        result);
}
