#pragma once

// Lets a command clean up before a signal ends the process, so that an export leaves no temporary
// files behind. Only one DeferredStop may exist at a time.

#include <array>
#include <csignal>

#include "tensorcas/buffer.h"

namespace tensorcas::cli {

/// While this exists, SIGINT, SIGTERM and SIGHUP only make checking() hooks throw. The destructor
/// then raises the signal again. A second signal acts at once.
class DeferredStop {
 public:
  DeferredStop();
  DeferredStop(const DeferredStop&) = delete;
  DeferredStop& operator=(const DeferredStop&) = delete;
  ~DeferredStop();

  /// The same hooks, but their progress hook throws once a signal has come.
  static Hooks checking(Hooks hooks);
  /// Whether a signal has come. After dismiss(), the destructor does not raise that one again.
  static bool has_come();
  static void dismiss();

 private:
  static constexpr std::array kSignals = {SIGINT, SIGTERM, SIGHUP};

  std::array<struct sigaction, kSignals.size()> previous_{};
};

}  // namespace tensorcas::cli
