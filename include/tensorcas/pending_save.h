#pragma once

// This is what a save returns: its result, or a handle on a result that is still to come.

#include <cstdint>
#include <memory>

#include "tensorcas/address.h"
#include "tensorcas/buffer.h"

namespace tensorcas {

struct SaveResult {
  Address address{};
  std::uint64_t logical_bytes = 0;     ///< Of all tensors, counting shared memory once.
  std::uint64_t new_bytes = 0;         ///< The part of those that the store did not have.
  std::uint64_t stored_bytes = 0;      ///< Written to packs, after encoding, with metadata.
  std::uint64_t downloaded_bytes = 0;  ///< Of tensors, copied from GPUs to the host.
};

struct SaveOutcome;

/// A handle on a save that runs in the background. Thread-safe; dropping it does not stop the save.
/// If the save fails and nobody calls get(), the next save throws the failure after doing its own
/// work. So do Store::wait() and a load of that name. Otherwise the process exits with status 1.
class PendingSave {
 public:
  explicit PendingSave(std::shared_ptr<SaveOutcome> outcome) : outcome_(std::move(outcome)) {}

  /// Whether the save has committed or failed.
  bool done() const;
  /// Waits for that. Throwing from `hooks.progress` ends the wait, not the save.
  void wait(const Hooks& hooks = {}) const;
  /// Waits, then returns the result or throws the failure.
  SaveResult get() const;
  /// Like get(), but a failure still counts as unseen. For wrapping this in another kind of future.
  SaveResult peek() const;

 private:
  std::shared_ptr<SaveOutcome> outcome_;
};

/// Waits for every pending save, and prints the failures that nobody has seen. Returns false if
/// there were any. Call it before _exit() or exec().
bool finish_pending_saves() noexcept;

/// The library's exit handler: it does that, and turns an exit status of 0 into 1 after a failure.
/// For a runtime that must finish its saves earlier in its own way out.
void finish_saves_at_exit() noexcept;

}  // namespace tensorcas
