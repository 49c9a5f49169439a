#pragma once

#include <array>
#include <csignal>

namespace tensorcas::cli {

/// Lets a command clean up when it is told to stop. While this lives, SIGINT, SIGTERM and SIGHUP
/// only make check() throw; its destructor then raises the signal again. A second one acts at once.
class DeferredStop {
 public:
  DeferredStop();
  DeferredStop(const DeferredStop&) = delete;
  DeferredStop& operator=(const DeferredStop&) = delete;
  ~DeferredStop();

  static void check();

 private:
  static constexpr std::array kSignals = {SIGINT, SIGTERM, SIGHUP};

  std::array<struct sigaction, kSignals.size()> previous_{};
};

}  // namespace tensorcas::cli
