#include "support/parallel.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <system_error>
#include <thread>
#include <vector>

namespace tensorcas {
namespace {

/// Linux may queue a new thread behind its maker although another core is idle, and leave it there
/// for a millisecond or more. This moves it off, and then lets it run anywhere again.
void move_to_another_core(std::jthread& thread) {
  cpu_set_t allowed;
  const int own = sched_getcpu();
  if (own < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(own, &others);
  // If the thread has ended, glibc may apply these to the caller, whose mask the second restores.
  if (pthread_setaffinity_np(thread.native_handle(), sizeof others, &others) == 0)
    pthread_setaffinity_np(thread.native_handle(), sizeof allowed, &allowed);
}

}  // namespace

int thread_count(int requested) {
  if (requested > 0) return requested;
  constexpr int kMostByDefault = 16;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return kMostByDefault;
  return std::clamp(CPU_COUNT(&allowed), 1, kMostByDefault);
}

void parallel_for(std::size_t tasks, int threads,
                  const std::function<void(std::size_t, int)>& body) {
  std::atomic<std::size_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  const auto work = [&](int worker) {
    try {
      for (std::size_t task = next++; task < tasks && !failed; task = next++) body(task, worker);
    } catch (...) {
      // An exception that C++ cannot hold is pthread_exit unwinding, which must go on.
      if (!std::current_exception()) throw;
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };

  {
    const auto workers = static_cast<int>(std::min<std::size_t>(tasks, thread_count(threads)));
    std::vector<std::jthread> helpers;
    try {
      for (int worker = 1; worker < workers; ++worker) {
        helpers.emplace_back(work, worker);
        if (worker == 1) move_to_another_core(helpers.back());
      }
    } catch (const std::system_error&) {
      // Out of threads: those that started do all the work.
    }
    work(0);
  }
  if (failure) std::rethrow_exception(failure);
}

void parallel_ranges(std::size_t count, std::size_t grain, int threads,
                     const std::function<void(IndexRange, int)>& body) {
  parallel_for((count + grain - 1) / grain, threads, [&](std::size_t task, int worker) {
    body({task * grain, std::min(count, (task + 1) * grain)}, worker);
  });
}

}  // namespace tensorcas
