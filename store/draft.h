#pragma once

#include "store/chunk_writer.h"
#include "tensorcas/objects.h"

namespace tensorcas {

/// The working part of a Transaction, which documents it. It must not be used after it throws.
class Draft {
 public:
  Draft(std::shared_ptr<const Repository> repository, Hooks hooks, Reuse reuse,
        std::shared_ptr<Marker> marker = {});

  std::vector<Address> put_storages(std::span<const StorageSource> sources);
  std::vector<Address> put_storages(std::span<const StorageSource> sources,
                                    const FetchBytes& fetch);
  /// Takes the bytes from a capture of the sources.
  std::vector<Address> put_storages(std::span<const StorageSource> sources, Capture& capture);
  std::vector<Address> put_nodes(std::span<const Node> nodes);
  std::uint64_t new_bytes() const { return objects_.new_chunk_bytes(); }
  NameRecord commit(NameRecord record);
  /// Returns the size of its packs.
  std::uint64_t commit(const Decide& decide);

 private:
  ChunkWriter chunk_writer(std::span<const StorageSource> sources);
  void require_held(std::span<const Address> addresses, std::string_view what);
  void check_changes(const NameChanges& changes, const FindName& find);
  void put_nodes(std::span<const Node> nodes, std::span<Address> results, int worker);

  std::shared_ptr<const Repository> repository_;
  Hooks hooks_;
  Progress progress_;
  ObjectWriter objects_;
};

}  // namespace tensorcas
