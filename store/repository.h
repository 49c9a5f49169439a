#pragma once

#include <memory>

#include "store/index/index_home.h"
#include "support/block_pool.h"
#include "support/fork.h"
#include "tensorcas/backend.h"
#include "tensorcas/store.h"

namespace tensorcas {

class SaveQueue;

/// What every operation on one store shares. It holds no open file, lock or thread.
struct Repository {
  /// `is_folder` says that the backend's location is a path on this machine.
  Repository(std::shared_ptr<Backend> files, bool is_folder, const StoreOptions& settings);

  /// Throws if the store was opened read-only.
  void check_writable() const;

  SaveQueue& queue() const;

  /// How much encoded data may wait for the disk in one save.
  std::size_t write_buffer_size() const;
  /// How much moves to or from a GPU at a time. Two such batches are pinned on the host.
  std::size_t gpu_batch_size() const;

  std::shared_ptr<Backend> backend;
  StoreOptions options;  ///< With `threads` resolved.
  mutable IndexHome index_home;
  mutable PerProcess<BlockPool> staging_blocks;
};

}  // namespace tensorcas
