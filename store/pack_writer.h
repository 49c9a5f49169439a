#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "store/block_pool.h"
#include "store/pack.h"

namespace tensorcas {

/// Streams objects into new packs. Each pack has a thread that writes and then syncs it, so the
/// callers go on encoding meanwhile, until `buffer_bytes` are waiting for the disk.
class PackWriter {
 public:
  PackWriter(Backend& backend, std::size_t buffer_bytes);
  /// Removes the packs, unless release() was called.
  ~PackWriter();

  /// Thread-safe. Fills in the entry's offset and stored size.
  void add(PackEntry entry, ByteSpan encoded);

  /// Returns every pack so far, once all are durable.
  std::vector<PackRef> finish();

  /// Call before anything may come to refer to the packs.
  void release() { packs_.clear(); }

 private:
  class Upload;

  void open_pack();
  void append(ByteSpan bytes);
  void close_pack();
  void wait_for_uploads(std::size_t leaving);

  Backend& backend_;
  BlockPool pool_;
  std::mutex mutex_;
  std::exception_ptr failure_;
  std::vector<PackRef> packs_;
  std::deque<std::unique_ptr<Upload>> uploads_;

  // The open pack, which is the last of packs_ and uploads_. None is open if entries_ is empty.
  std::vector<PackEntry> entries_;
  BlockPool::Block block_;
  std::size_t block_used_ = 0;
};

}  // namespace tensorcas
