#pragma once

// Turns one file, or the files of one folder, into one snapshot with a recipe. Add the files,
// choose whose tensors a load is to give, and commit. The store has no new name before the commit.

#include <unordered_map>

#include "clients/files/recipe.h"
#include "clients/files/tensor_shards.h"
#include "tensorcas/store.h"

namespace tensorcas::files {

class SnapshotBuilder {
 public:
  /// A file whose bytes are in the store.
  struct Added {
    ParsedFile parsed;
    std::vector<Address> storages;  ///< One for each segment, and then each tensor that had shards.
    std::uint32_t first_group = 0;  ///< The alias group of the first segment.
  };

  SnapshotBuilder(const Store& store, const std::optional<std::string>& parent, const Hooks& hooks);

  /// Streams the file at `source` into the store, under `path` in the recipe. Throws BadInput if it
  /// is damaged, cannot be read or changes meanwhile. The builder can then go on without it.
  Added add(const fs::path& source, const std::string& path);
  /// The same for the files of one checkpoint, which lie in this folder.
  Added add(const fs::path& folder, ParsedFiles files);

  /// These two make tensors of added files the snapshot's entries, and return its structure.
  Bytes use_all(const Added& added);
  /// `weights` are a model's files by their paths. Without a map there is at most one.
  Bytes use_weights(const std::map<std::string, std::string>& weight_map,
                    const std::map<std::string, Added>& weights);

  Recipe& recipe() { return recipe_; }
  Transaction& transaction() { return transaction_; }
  /// Unless `overwrite` is set, throws BadInput rather than replace a snapshot that holds anything
  /// else. That may be the only copy of a file whose original is gone. `source` is the file or
  /// folder that is being imported.
  NameRecord commit(const std::string& name, const fs::path& source, ByteSpan structure,
                    bool overwrite);
  /// Sets the name whatever it held, and removes the others in the same commit.
  Address replace(const std::string& name, ByteSpan structure, const std::string& meta,
                  const std::vector<Name>& removed);

 private:
  /// Stores each tensor whose shards are ranges of its rows, and puts their segments within it.
  void join_rows(ParsedFile& parsed, const ReadSegment& read);
  /// Adds the file to the recipe, and returns a storage for each of its segments.
  std::vector<Address> put_file(const File& file, Format format, std::span<const Segment> segments,
                                const std::string& path, const ReadSegment& read);
  /// Gives each tensor with shards a storage of its own.
  Added finish(ParsedFile parsed, std::vector<Address> storages, const ReadSegment& read);
  /// Makes one more entry.
  void use(const Added& added, const FileTensor& tensor);

  Address put(ByteSpan structure);
  std::uint64_t size_of_files() const;
  StorageSource source_for(const std::string& label, const DType& dtype, std::uint64_t size) const;
  /// Throws BadInput if `fetch` throws, and leaves the transaction open.
  std::vector<Address> put_fetched(std::span<const StorageSource> sources, const FetchBytes& fetch);
  /// Those of Recipe::losses_from() that a comparison with the source's bytes confirms.
  Recipe::Losses losses_from(const Recipe& old, Reader& reader, const fs::path& source) const;

  /// If the recipe has all the files of the snapshot that it replaces, returns the addresses of
  /// that one's predecessors and then its own.
  std::vector<Address> check_replacement(const std::string& name, const fs::path& source,
                                         bool overwrite) const;

  const Store& store_;
  Transaction transaction_;
  std::unordered_map<std::string, Address> parents_;
  Recipe recipe_;
  std::vector<Entry> entries_;
  std::vector<StoredTensor> tensors_;
  std::uint32_t groups_ = 0;
};

}  // namespace tensorcas::files
