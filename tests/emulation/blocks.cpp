// This file is compiled without sanitizers, and tells TSan about the fibers instead: switching
// orders nothing, and only barriers do. So TSan reports a missing __syncthreads() as a race.

#include "tests/emulation/blocks.h"

#include <cuda_runtime.h>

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

struct Fiber {
  context::fcontext_t resume;
  void* tsan;
  bool finished;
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

void yield() {
  tsan_switch(scheduler_tsan);
  scheduler = context::jump_fcontext(scheduler, nullptr).fctx;
}

[[noreturn]] void fiber_main(context::transfer_t from) {
  scheduler = from.fctx;
  while (true) {
    tsan_acquire(&block_start);
    (*body)();
    tsan_release(&block_end);
    fibers[threadIdx.x].finished = true;
    yield();
  }
}

/// Runs a thread to its next barrier. Returns true if it finished instead.
bool step(unsigned thread) {
  Fiber& fiber = fibers[thread];
  if (fiber.resume == nullptr) {
    fiber.resume = context::make_fcontext(fiber.stack.end(), fiber.stack.size(), fiber_main);
    fiber.tsan = tsan_create();
  }
  threadIdx.x = thread;
  fiber.finished = false;
  tsan_switch(fiber.tsan);
  fiber.resume = context::jump_fcontext(fiber.resume, nullptr).fctx;
  return fiber.finished;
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
    for (unsigned finished = 0; finished == 0; ++barriers_passed) {
      for (unsigned i = 0; i < threads; ++i) {
        finished += step(block % 2 == 0 ? i : threads - 1 - i) ? 1 : 0;
      }
      if (finished != 0 && finished != threads) fault("only some threads reached a barrier");
    }
    tsan_acquire(&block_end);
  }
}

}  // namespace emulation

void __syncthreads() {  // NOLINT(bugprone-reserved-identifier, readability-identifier-naming)
  long* barrier = &emulation::barriers[emulation::barriers_passed % 2];
  emulation::tsan_release(barrier);
  emulation::yield();
  emulation::tsan_acquire(barrier);
}
