#pragma once

// The fourth step of a save: streaming encoded objects into new packs. Each pack has a thread that
// writes and then syncs it, so the callers go on encoding meanwhile, until `buffer_bytes` are
// waiting for the disk.

#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "store/format/pack.h"
#include "store/log/marker.h"
#include "support/block_pool.h"

namespace tensorcas {

class PackWriter {
 public:
  PackWriter(Backend& backend, Marker& marker, std::size_t buffer_bytes);
  /// Removes the packs, unless a record may refer to them.
  ~PackWriter();

  /// Thread-safe. Fills in the entry's offset and stored size.
  void add(PackEntry entry, ByteSpan encoded);

  /// Returns every pack so far, once all are durable.
  std::vector<PackRef> finish();

  /// Call before appending a record that adds the packs. Even an append that reports a failure may
  /// have happened, so from then on only gc can remove them.
  void offer() { state_ = State::kOffered; }
  void withdraw() { state_ = State::kPrivate; }
  void accepted() { state_ = State::kAccepted; }

 private:
  class Upload;
  enum class State { kPrivate, kOffered, kAccepted };

  /// Returns false if it leaves any to gc.
  bool remove_packs() noexcept;
  void open_pack();
  void append(ByteSpan bytes);
  void close_pack();
  void wait_for_uploads(std::size_t leaving);

  Backend& backend_;
  Marker& marker_;
  State state_ = State::kPrivate;
  BlockPool pool_;
  std::mutex mutex_;
  std::exception_ptr failure_;
  std::vector<PackRef> packs_;
  std::deque<std::unique_ptr<Upload>> uploads_;

  // The open pack, which is the last of packs_ and uploads_. None is open if entries_ is empty.
  std::vector<PackEntry> entries_;
  std::uint64_t table_size_ = 0;
  BlockPool::Block block_;
  std::size_t block_used_ = 0;
};

}  // namespace tensorcas
