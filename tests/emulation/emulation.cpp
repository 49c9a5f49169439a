#include "tests/emulation/emulation.h"

#include <utility>

#include "tests/emulation/state.h"

namespace emulation {

Counters take_counters() {
  const std::lock_guard lock(state().mutex);
  state().baseline_bytes = state().memory.live_bytes();
  return std::exchange(state().counters, {});
}

std::uint64_t live_device_bytes() {
  const std::lock_guard lock(state().mutex);
  return state().memory.live_bytes() - state().bytes_to_be_freed;
}

void set_card(int device, Card card) {
  const std::lock_guard lock(state().mutex);
  state().gpus.at(device).card = card;
}

int add_device(Card card) {
  set_card(state().device_count, card);
  return state().device_count++;
}

bool drop_context(int device) { return state().gpus.at(device).has_context.exchange(false); }

void support_memory_pools(bool supported) {
  const std::lock_guard lock(state().mutex);
  state().memory_pools = supported;
}

bool fail_call(int nth) {
  const std::lock_guard lock(state().mutex);
  return std::exchange(state().calls_until_failure, nth) == 0;
}

void hold_other_threads(bool held) {
  const std::lock_guard lock(state().mutex);
  state().only_waiter = held ? std::optional(std::this_thread::get_id()) : std::nullopt;
  state().waiters_released.notify_all();
}

void ignore_stream_waits(bool ignored) {
  const std::lock_guard lock(state().mutex);
  state().ignores_stream_waits = ignored;
}

void before_each_kernel(std::function<void()> interference) {
  const std::lock_guard lock(state().mutex);
  state().before_kernel = std::move(interference);
}

}  // namespace emulation
