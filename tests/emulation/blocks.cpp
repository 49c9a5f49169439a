// This file is compiled without sanitizers, and tells TSan about the fibers instead: switching
// orders nothing, and only barriers do. So TSan reports a missing __syncthreads() as a race.

#include "tests/emulation/blocks.h"

#include <cuda_runtime.h>

#include <algorithm>
#include <array>
#include <boost/context/detail/fcontext.hpp>
#include <cstdio>
#include <cstdlib>

#ifdef TENSORCAS_TSAN
#include <sanitizer/tsan_interface.h>
#endif

dim3 threadIdx;  // NOLINT(readability-identifier-naming)
dim3 blockIdx;   // NOLINT(readability-identifier-naming)

namespace emulation {
namespace {

namespace context = boost::context::detail;

#ifdef TENSORCAS_TSAN
void* tsan_create() { return __tsan_create_fiber(0); }
void* tsan_current() { return __tsan_get_current_fiber(); }
void tsan_acquire(void* point) { __tsan_acquire(point); }
void tsan_release(void* point) { __tsan_release(point); }
void tsan_switch(void* fiber) { __tsan_switch_to_fiber(fiber, __tsan_switch_to_fiber_no_sync); }
#else
void* tsan_create() { return nullptr; }
void* tsan_current() { return nullptr; }
void tsan_acquire(void* /*point*/) {}
void tsan_release(void* /*point*/) {}
void tsan_switch(void* /*fiber*/) {}
#endif

constexpr unsigned kWarpSize = 32;

enum class Stop { kFinished, kBarrier, kExchange };

struct Fiber {
  context::fcontext_t resume;
  void* tsan;
  alignas(64) std::array<char, (128 << 10) + 64> stack;  // An odd size spreads cache sets.
};

// The runtime's lock guards all of this.
std::array<Fiber, kMaxThreads> fibers;
context::fcontext_t scheduler;
void* scheduler_tsan;
const std::function<void()>* body;
std::array<long, 2> barriers;
unsigned barriers_passed;
long block_start;
long block_end;

Stop stop;
/// Of the warp that is running. One half is written while late lanes still read the other.
std::array<std::array<std::uint32_t, kWarpSize>, 2> exchanged;
unsigned warp_steps;

void yield(Stop reason) {
  stop = reason;
  tsan_switch(scheduler_tsan);
  scheduler = context::jump_fcontext(scheduler, nullptr).fctx;
}

[[noreturn]] void fiber_main(context::transfer_t from) {
  scheduler = from.fctx;
  while (true) {
    tsan_acquire(&block_start);
    (*body)();
    tsan_release(&block_end);
    yield(Stop::kFinished);
  }
}

Stop run_thread(unsigned thread) {
  Fiber& fiber = fibers[thread];
  if (fiber.resume == nullptr) {
    fiber.resume = context::make_fcontext(fiber.stack.end(), fiber.stack.size(), fiber_main);
    fiber.tsan = tsan_create();
  }
  threadIdx.x = thread;
  tsan_switch(fiber.tsan);
  fiber.resume = context::jump_fcontext(fiber.resume, nullptr).fctx;
  return stop;
}

/// Runs some parts of a block, and returns where they all stopped.
template <class Run>
Stop run_each(unsigned count, const Run& run) {
  const bool backwards = blockIdx.x % 2 != 0;
  const Stop first = run(backwards ? count - 1 : 0);
  for (unsigned i = 1; i < count; ++i) {
    if (run(backwards ? count - 1 - i : i) != first) fault("only some threads reached a barrier");
  }
  return first;
}

/// A warp runs alone up to the block's next barrier, so it gets as far ahead of the others as it
/// can.
Stop run_warp(unsigned first, unsigned lanes) {
  for (;; ++warp_steps) {
    const Stop reason = run_each(lanes, [&](unsigned lane) { return run_thread(first + lane); });
    if (reason != Stop::kExchange) return reason;
    if (lanes != kWarpSize) fault("a warp without all of its lanes waited for them");
  }
}

const std::array<std::uint32_t, kWarpSize>& exchange(unsigned mask, std::uint32_t value) {
  if (mask != ~0U) fault("the stand-in knows only operations of a whole warp");
  auto& values = exchanged[warp_steps % 2];
  values[threadIdx.x % kWarpSize] = value;
  yield(Stop::kExchange);
  return values;
}

}  // namespace

void fault(const char* what) {
  std::fprintf(stderr, "emulated GPU fault: %s\n", what);
  std::abort();
}

void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& thread_body) {
  body = &thread_body;
  scheduler_tsan = tsan_current();
  // Backwards, and with threads in alternating order, because a GPU promises no order.
  for (unsigned block = blocks; block-- > 0;) {
    blockIdx.x = block;
    tsan_release(&block_start);
    for (Stop reason = Stop::kBarrier; reason != Stop::kFinished; ++barriers_passed) {
      reason = run_each((threads + kWarpSize - 1) / kWarpSize, [&](unsigned warp) {
        return run_warp(warp * kWarpSize, std::min(kWarpSize, threads - warp * kWarpSize));
      });
    }
    tsan_acquire(&block_end);
  }
}

}  // namespace emulation

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's own names.

using namespace emulation;

void __syncthreads() {
  long* barrier = &barriers[barriers_passed % 2];
  tsan_release(barrier);
  yield(Stop::kBarrier);
  tsan_acquire(barrier);
}

unsigned __shfl_up_sync(unsigned mask, unsigned value, unsigned distance) {
  const unsigned lane = threadIdx.x % kWarpSize;
  return exchange(mask, value)[lane >= distance ? lane - distance : lane];
}

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
