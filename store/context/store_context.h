#pragma once

// A StoreContext is what stands behind a Store: its backend, its options, and the place of its
// index. Every operation gets one. It holds no open file, lock or thread, so it may be shared
// between threads and survives fork().

#include <memory>

#include "store/context/kept_bases.h"
#include "store/index/indexed_log.h"
#include "store/log/config.h"
#include "support/block_pool.h"
#include "support/fork.h"
#include "tensorcas/store.h"

namespace tensorcas {

struct StoreContext {
  /// Opens or creates the store. `is_folder` says that its location is a path on this machine.
  StoreContext(std::shared_ptr<Backend> files, bool is_folder, const StoreOptions& settings);

  /// Throws if the store was opened read-only.
  void check_writable() const;

  /// A view of the store's state, for one operation.
  IndexedLog open_log() const { return {*backend, index_folder}; }

  /// Whether a small save may go into one file. A program of version 1 would take such a record for
  /// a damaged one, so the store must be closed to those already.
  bool takes_inline_packs() const { return config.version > 1 && backend->takes_inline_packs(); }
  /// Whether snapshots get manifests. Those help only hosts that do not share an index.
  bool wants_manifests() const { return backend->is_remote() || backend->lag().count() > 0; }

  /// How much encoded data may wait for the disk in one save.
  std::size_t write_buffer_size() const;
  /// How much moves to or from a GPU at a time. Two such batches are pinned on the host.
  std::size_t gpu_batch_size() const;

  std::shared_ptr<Backend> backend;
  StoreOptions options;  ///< With `threads` resolved.
  Config config;         ///< As it was when the store was opened.
  mutable IndexFolder index_folder;
  /// Host memory for the copies that asynchronous saves make.
  mutable PerProcess<BlockPool> staging_blocks;
  mutable PerProcess<KeptBases> kept_bases;  ///< In blocks of that pool.
};

}  // namespace tensorcas
