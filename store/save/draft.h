#pragma once

#include "store/save/chunk_writer.h"
#include "tensorcas/objects.h"

namespace tensorcas {

/// Roughly the memory that a save of so many tensors and bytes needs to describe them.
inline std::uint64_t metadata_size(std::uint64_t tensors, std::uint64_t bytes) {
  return 1024 * (tensors + 4) + 192 * chunk_count(bytes);
}

/// The working part of a Transaction, which documents it. It must not be used after it throws.
class Draft {
 public:
  Draft(std::shared_ptr<const Repository> repository, Hooks hooks, Reuse reuse,
        std::shared_ptr<Marker> marker = {});

  std::vector<Address> put_storages(std::span<const StorageSource> sources);
  std::vector<Address> put_storages(std::span<const StorageSource> sources,
                                    const FetchBytes& fetch);
  /// Takes the bytes from a capture of the sources, and returns the addresses of those it keeps.
  std::vector<Address> put_storages(std::span<const StorageSource> sources, Capture& capture);
  std::vector<Address> put_nodes(std::span<const Node> nodes);
  std::uint64_t new_bytes() const { return objects_.new_chunk_bytes(); }
  std::uint64_t downloaded_bytes() const { return downloaded_bytes_; }
  /// For a snapshot, `entries` are its own, with the addresses of their tensors.
  NameRecord commit(NameRecord record, std::span<const Entry> entries = {});
  /// Returns the size of its packs.
  std::uint64_t commit(const Decide& decide);

  /// For what is stored already. It shares this draft's marker, so it must not outlive the draft.
  Reader reader() { return {repository_, {}, objects_.catalog().position()}; }
  /// What a save to `child` is encoded against, given the `parent` of its options.
  std::optional<NameRecord> find_parent(const Name& child,
                                        const std::optional<std::string>& parent);

  /// As for an ObjectWriter.
  Handover hand_over(const std::string& name);
  const std::shared_ptr<Marker>& marker() const { return objects_.marker(); }
  void take_over(std::span<const Handover> others, std::span<const Address> objects) {
    objects_.take_over(others, objects);
  }

 private:
  ChunkWriter chunk_writer(std::span<const StorageSource> sources);
  bool has_same_tensors(const NameRecord& before, const NameRecord& now,
                        std::span<const Entry> entries);
  std::optional<NameRecord> newest_in_its_checkpoint(const std::string& name);
  void require_held(std::span<const Address> addresses, std::string_view what);
  void check_changes(const NameChanges& changes, const FindName& find);
  void put_nodes(std::span<const Node> nodes, std::span<Address> results, int worker);

  std::shared_ptr<const Repository> repository_;
  Hooks hooks_;
  Progress progress_;
  ObjectWriter objects_;
  std::uint64_t downloaded_bytes_ = 0;
};

}  // namespace tensorcas
