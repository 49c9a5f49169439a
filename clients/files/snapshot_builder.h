#pragma once

#include <unordered_map>

#include "clients/files/recipe.h"
#include "tensorcas/store.h"

namespace tensorcas::files {

/// Turns one file, or the files of one folder, into one snapshot.
class SnapshotBuilder {
 public:
  /// What add() put.
  struct Added {
    Contents contents;
    std::vector<Address> storages;  ///< One for each segment.
    std::uint32_t first_group = 0;
  };

  SnapshotBuilder(const Store& store, const std::optional<std::string>& parent, const Hooks& hooks);

  /// Streams the file into the store. Returns the problem if it could not be read or has changed;
  /// it is then no part of the snapshot. Only a failure of the store, or of a hook, throws.
  std::variant<Added, std::string> add(const File& file, Contents contents,
                                       const std::string& path);

  /// These two make tensors of added files the snapshot's entries, and return its structure.
  Bytes use_all(const Added& added);
  /// `weights` are a model's files by their paths. Without a map there is at most one.
  Bytes use_weights(const std::map<std::string, std::string>& weight_map,
                    const std::map<std::string, Added>& weights);

  Recipe& recipe() { return recipe_; }
  NameRecord commit(const std::string& name, ByteSpan structure);

 private:
  void use(const Added& added, const FileTensor& tensor);

  /// The snapshot of this name, after those that it replaces, if the recipe has all its files.
  std::vector<Address> covered_by_recipe(const std::string& name) const;

  const Store& store_;
  Transaction transaction_;
  std::unordered_map<std::string, Address> parents_;
  Recipe recipe_;
  std::vector<Entry> entries_;
  std::vector<StoredTensor> tensors_;
  std::uint32_t groups_ = 0;
};

}  // namespace tensorcas::files
