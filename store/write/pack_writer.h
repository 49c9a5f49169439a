#pragma once

// The fourth step of a save: streaming encoded objects into new packs. Each pack has a thread that
// writes and then syncs it, so the callers go on encoding meanwhile, until `buffer_bytes` are
// waiting for the disk.

#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "store/index/indexed_log.h"
#include "store/log/marker.h"
#include "support/block_pool.h"

namespace tensorcas {

class PackWriter {
 public:
  PackWriter(Backend& backend, Marker& marker, std::size_t buffer_bytes, bool keeps_tables);
  /// Removes the packs, unless a record may refer to them.
  ~PackWriter();

  /// Thread-safe. Returns where the object lies.
  Copy add(PackEntry entry, ByteSpan encoded);

  /// Returns every pack that is a file of its own, once all are durable. If there is only one small
  /// pack and `may_inline` is set, that stays in memory instead, and nothing may be added any more.
  std::vector<PackRef> finish(bool may_inline = false);
  /// The number of objects.
  std::size_t size() const { return object_count_; }
  /// Null unless finish() has left one.
  const InlinePack* inline_pack() const { return inline_ ? &*inline_ : nullptr; }

  // These two are for a writer that keeps its tables, while no thread is adding.
  const PackTables& tables() const { return tables_; }
  void for_each_copy(const std::function<void(const Address&, const Copy&)>& visit) const;

  /// Call before appending a record that adds the packs. Even an append that reports a failure may
  /// have happened, so from then on only gc can remove them.
  void offer() { state_ = State::kOffered; }
  void withdraw() { state_ = State::kPrivate; }
  void accepted() { state_ = State::kAccepted; }

 private:
  struct Group;
  class Upload;
  enum class State { kPrivate, kOffered, kAccepted };

  /// Returns false if it leaves any to gc.
  bool remove_packs() noexcept;
  Copy place(PackEntry entry, ByteSpan encoded);
  void append(ByteSpan bytes);
  void upload_group(bool has_twin = false);
  void close_pack();
  void wait_for_uploads(std::size_t leaving);

  Backend& backend_;
  Marker& marker_;
  bool keeps_tables_;
  State state_ = State::kPrivate;
  BlockPool pool_;
  std::mutex mutex_;
  std::exception_ptr failure_;
  std::vector<PackRef> packs_;  // Those that have a file, or are getting one.
  std::deque<std::unique_ptr<Upload>> uploads_;
  std::size_t object_count_ = 0;
  PackTables tables_;
  std::optional<InlinePack> inline_;

  // The open pack, with the size of its objects. None is open if entries_ is empty. It becomes the
  // last of packs_ and uploads_ with its first group.
  PackRef open_;
  std::vector<PackEntry> entries_;
  std::uint64_t table_size_ = 0;
  std::shared_ptr<Group> group_;
};

}  // namespace tensorcas
