#pragma once

// Keeping tensors in memory up to date with a run, while moving only what has changed.
// docs/following.md has the whole story. In C++ the loop is:
//
//     Follower follower = store.follow("run/");
//     while (std::optional<Patch> patch = follower.fetch(tensors)) {
//       patch->apply();
//       follower.accept();
//     }

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "tensorcas/store.h"

namespace tensorcas {

/// What Reader::prepare() has read and checked, and has yet to write. It needs the store no more.
/// It may move to another thread, and the memory that it is for must still exist when it is used.
class Patch {
 public:
  class Edits;

  explicit Patch(std::unique_ptr<Edits> edits);
  Patch(Patch&&) noexcept;
  Patch& operator=(Patch&&) noexcept;
  ~Patch();

  /// Whether the memory still holds what the patch builds on. This reads all of that memory.
  bool fits() const;
  /// Waits until every buffer is filled, on a GPU too. It cannot be cancelled.
  void apply();

 private:
  std::unique_ptr<Edits> edits_;
};

/// Hands out the newest checkpoint of a run, each time that there is another. It serves one thread
/// at a time, and must not be used across fork().
///
/// The readers of its snapshots remember what they have put where, and keep on the host the chunks
/// that the caller's memory does not hold as they are. So the next one reads only the deltas.
class Follower {
 public:
  /// Use Store::follow().
  Follower(std::shared_ptr<const StoreContext> store, std::string prefix, WatchOptions options);
  Follower(Follower&&) noexcept;
  Follower& operator=(Follower&&) noexcept;
  ~Follower();

  /// Waits until the newest checkpoint is not the accepted one, and passes its snapshot to `read`.
  /// If that fails because the store cannot be reached, or because the checkpoint has been deleted,
  /// it starts again with whichever is the newest then. So `read` should change nothing.
  ///
  /// Returns false if there is none when the time is up, or if it was told to stop. If the time is
  /// up during an outage, it throws that IoError.
  bool fetch(const std::function<void(Snapshot)>& read,
             std::optional<std::chrono::milliseconds> timeout = {}, const Hooks& hooks = {});

  /// The same, for tensors that Store::load_into() would take, and that have the saved strides.
  std::optional<Patch> fetch(std::span<const TensorToFill> tensors,
                             std::optional<std::chrono::milliseconds> timeout = {},
                             const Hooks& hooks = {});

  /// The name of what was fetched last, as Store::latest() gives it.
  const std::string& checkpoint() const;
  /// Says that the caller has applied what was fetched last. Until then fetch() offers it again.
  void accept();

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tensorcas
