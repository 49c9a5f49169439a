#pragma once

// A WriteBatch collects objects, and then commits them under a name, all or nothing. Every save,
// import and push writes through one. It takes each object through five steps, which
// write_batch.cpp shows in order: hash, deduplicate, encode, pack and commit.
//
// One thread calls it, and it starts others as it needs them. It must not be used after it has
// thrown. Destroying it before the commit discards what it wrote.

#include "store/context/store_context.h"
#include "store/write/base_reader.h"
#include "store/write/chunk_sorter.h"
#include "store/write/committer.h"
#include "store/write/delta_hints.h"
#include "store/write/gpu_results.h"
#include "store/write/manifest_writer.h"
#include "store/write/staging_queue.h"
#include "support/progress.h"

namespace tensorcas {

/// Roughly the memory that a save of so many tensors and bytes needs to describe them.
inline std::uint64_t metadata_size(std::uint64_t tensors, std::uint64_t bytes) {
  return 1024 * (tensors + 4) + 192 * chunk_count(bytes);
}

/// Says how to get the bytes of some storages, if they are not simply in their buffers.
struct ByteOrigin {
  const GapMasks* masks = nullptr;    ///< They are there, but some must be left out.
  const FetchBytes* fetch = nullptr;  ///< The caller provides them piece by piece.
  StagingQueue* staged = nullptr;     ///< An asynchronous save has copied them.
};

class WriteBatch {
 public:
  enum class Kind {
    kAny,
    /// It is small, and its caller tries again after a conflict. So its marker gets a file only if
    /// a pack does.
    kQuick,
    /// It is one rank's, and does not look at the packs that other hosts wrote in bulk.
    kPart,
  };

  /// It makes a marker, unless the operation has one already.
  WriteBatch(std::shared_ptr<const StoreContext> store, Hooks hooks, Reuse reuse,
             std::shared_ptr<Marker> marker = {}, Kind kind = Kind::kAny);

  /// Says which snapshot this is for. That decides which of the reused chunks it checks; see
  /// scrub.h.
  void continue_run(const std::string& name);

  /// Returns the storages' addresses. Those that a staging queue does not keep are left out.
  std::vector<Address> put_storages(std::span<const StorageSource> sources,
                                    const ByteOrigin& origin = {});
  /// The same, but it only returns their nodes, which the caller must put.
  std::vector<Node> put_chunks_of(std::span<const StorageSource> sources, const ByteOrigin& origin);
  /// Every child must have been put already.
  std::vector<Address> put_nodes(std::span<const Node> nodes);

  /// Sets one name, and returns its record with the time and the stored size filled in. For a
  /// snapshot, `entries` are its own, with the addresses of their tensors.
  NameRecord commit(NameRecord record, std::span<const Entry> entries = {});
  /// Changes several names at once.
  void commit(const Decide& decide);

  /// The size of the chunks that the store did not have, before encoding.
  std::uint64_t new_bytes() const { return new_bytes_; }
  std::uint64_t downloaded_bytes() const { return downloaded_bytes_; }

  /// For what is stored already. It shares this batch's marker, so it must not outlive the batch.
  Reader reader() { return {store_, {}, session_}; }
  ObjectFinder& finder() { return session_->finder; }
  IndexedLog& log() { return log_; }
  const StoreContext& store() const { return *store_; }
  const std::shared_ptr<Marker>& marker() const { return marker_; }

  // A push and a save in parts take some of the steps themselves.
  Deduplicator& deduplicator() { return deduplicator_; }
  Committer& committer() { return committer_; }
  ManifestWriter& manifest() { return manifest_; }
  /// Puts the manifest for this name, if it gets one. Nothing may be put after it.
  std::optional<AddManifest> put_manifest(const NameRecord& record);
  /// Waits until all that was written is durable, or is ready to go into the record. Returns its
  /// size.
  std::uint64_t flush();
  /// Encodes and packs objects that the caller has claimed, from any thread. Returns whether each
  /// resembles its parent. Their bases come from this store, unless there is `base_of`.
  std::vector<bool> write(std::span<const PlainObject> objects, int worker,
                          const FetchBase& base_of = {});
  /// The same for a copy from another store, which decodes to `bytes`. It stays as it is, unless
  /// this store does not compress, or it is a delta that cannot rest on `base`.
  void write_encoded(EncodedObject object, ByteSpan bytes, const std::optional<ParentChunk>& base,
                     int worker);
  /// A chunk of this store that a delta from another may rest on. It is read to see that it is
  /// sound, but from a server only when its turn has come.
  std::optional<ParentChunk> find_base(const Address& address, const Address& child, int worker);

 private:
  bool compresses() const { return store_->options.compression == Compression::kAuto; }
  std::vector<DeltaHints> find_delta_hints(std::span<const StorageSource> sources);
  std::vector<std::uint8_t> find_missing_bases(std::span<const Address> bases,
                                               std::span<const DeltaHints> hints);
  bool put_chunks(std::span<const StagedChunk> chunks, std::span<const StorageSource> sources,
                  std::span<DeltaHints> hints, GpuResults& gpu_results, int worker);
  void put_nodes(std::span<const Node> nodes, std::span<Address> results, int worker);
  void pack(const EncodedObject& object);
  void require_held(std::span<const Address> addresses, std::string_view what);
  void check_changes(const NameChanges& changes, const FindName& find);

  std::shared_ptr<const StoreContext> store_;
  Hooks hooks_;
  Progress progress_;
  std::shared_ptr<ReadSession> session_;
  IndexedLog& log_ = session_->log;
  PackReaders& readers_ = session_->readers;
  bool peeks_at_bases_;  // A small save has too few chunks for DeltaHints to learn from.
  std::shared_ptr<Marker> marker_;
  Deduplicator deduplicator_;
  std::vector<ObjectEncoder> encoders_;
  PackWriter packs_;
  ChunkSorter sorter_{*store_, packs_};
  Committer committer_;
  ManifestWriter manifest_{packs_, deduplicator_.reused()};
  BaseReader bases_{*store_, deduplicator_};
  std::optional<std::uint32_t> scrub_turn_;
  std::uint32_t most_depth_ = kMostDepth;
  std::atomic<std::uint64_t> new_bytes_ = 0;
  std::uint64_t downloaded_bytes_ = 0;
};

}  // namespace tensorcas
