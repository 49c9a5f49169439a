#pragma once

// An AsyncSave has two halves. On the caller's thread it stages the tensors, which means that it
// copies what the save needs of them. Then the thread of a SaveQueue writes that copy, while the
// caller goes on.

#include "store/async/save_queue.h"
#include "store/context/store_context.h"
#include "store/write/staging_queue.h"

namespace tensorcas {

class AsyncSave : public std::enable_shared_from_this<AsyncSave> {
 public:
  using Work = std::function<SaveResult(StagingQueue&)>;

  /// Whether this thread is inside stage(), whose hooks may run a signal handler that saves too.
  /// That one must not stage, or it would wait for budgets that the interrupted call holds.
  static bool is_staging();

  AsyncSave(std::shared_ptr<const StoreContext> store, std::string name,
            std::span<const StorageSource> sources, const GapMasks* masks, Work work);

  /// Makes the copy and starts the work, whose failure somebody must see. `metadata_size` is the
  /// memory that it holds besides the copy.
  PendingSave stage_and_start(const SaveOptions& options, std::uint64_t metadata_size);

  /// Only makes the copy, unless that or a later one runs out of budget and needs it drained.
  void stage(const SaveOptions& options, std::uint64_t metadata_size);
  /// Follows stage(). It has no effect once the work has started.
  void keep_only(std::vector<bool> buffers);
  PendingSave start();

 private:
  /// `then` runs before any other save may stage.
  void fill(const SaveOptions& options, std::uint64_t metadata_size,
            const std::function<void(AddressSet)>& then);
  SaveResult run();

  std::shared_ptr<const StoreContext> store_;
  std::string name_;
  Work work_;
  Lease metadata_;
  StagingQueue staged_;

  std::mutex mutex_;
  std::shared_ptr<SaveOutcome> outcome_;
  bool is_staged_ = false;
  bool is_watched_ = false;  ///< Its owner will ask for the outcome, or has no use for it.
};

}  // namespace tensorcas
