#include "tools/cli/deferred_stop.h"

#include <atomic>
#include <stdexcept>

namespace tensorcas::cli {
namespace {

std::atomic<int> deferred_signal = 0;

}  // namespace

DeferredStop::DeferredStop() {
  struct sigaction action {};
  action.sa_handler = [](int number) { deferred_signal = number; };
  action.sa_flags = static_cast<int>(SA_RESTART | SA_RESETHAND);
  for (std::size_t i = 0; i < kSignals.size(); ++i) {
    sigaction(kSignals[i], nullptr, &previous_[i]);
    if (previous_[i].sa_handler != SIG_IGN) sigaction(kSignals[i], &action, nullptr);  // nohup
  }
}

DeferredStop::~DeferredStop() {
  for (std::size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &previous_[i], nullptr);
  if (const int number = deferred_signal.exchange(0); number != 0) std::raise(number);
}

bool DeferredStop::has_come() { return deferred_signal != 0; }

void DeferredStop::dismiss() { deferred_signal = 0; }

Hooks DeferredStop::checking(Hooks hooks) {
  hooks.progress = [show = hooks.progress](std::uint64_t done, std::uint64_t total) {
    if (deferred_signal != 0) throw std::runtime_error("it was told to stop");
    if (show) show(done, total);
  };
  return hooks;
}

}  // namespace tensorcas::cli
