#include <sched.h>
#include <thread>

#include "support/parallel.h"
#include "tensorcas/hash.h"
#include "tests/cpp/support/fixtures.h"

namespace tensorcas::test {
namespace {

using Concurrency = FolderTest;

#ifdef __SANITIZE_THREAD__
constexpr bool kThreadSanitizer = true;
#else
constexpr bool kThreadSanitizer = false;
#endif

/// Saves under its own names and under one that all share, and checks all that it loads.
void work(const fs::path& folder, int worker) {
  const Store store(folder);
  for (int step = 0; step < 6; ++step) {
    const std::string name = std::to_string(worker) + "/" + std::to_string(step);
    const State state = sample_state(step % 2 == 0 ? step : 10 * worker + step);
    save(store, name, state);
    save(store, "contended", state);
    EXPECT_EQ(load(store, name), state);
    const State winner = load(store, "contended");
    EXPECT_EQ(winner, sample_state(std::to_integer<int>(winner.at("constant").at(0))));
    if (step % 3 == 0) store.remove(name);
    if (step % 4 == worker) store.gc();
    if (step == 5 - worker) {
      EXPECT_TRUE(store.check({.deep = true}).ok);
    }
    if (step == worker) {
      std::error_code in_use;
      fs::remove_all(folder / "index", in_use);
    }
  }
}

TEST_F(Concurrency, ThreadsCreateAndShareAStore) {
  {
    std::vector<std::jthread> threads(4);
    for (int i = 0; i < 4; ++i) threads[i] = std::jthread(work, folder_, i);
  }
  EXPECT_EQ(Store(folder_).names().size(), 4 * 4 + 1);
}

TEST_F(Concurrency, ProcessesCreateAndShareAStore) {
  std::vector<pid_t> children(4);
  for (int i = 0; i < 4; ++i) children[i] = in_child([&] { work(folder_, i); });
  for (const pid_t child : children) EXPECT_EQ(status_of(child), 0);
  EXPECT_EQ(Store(folder_).names().size(), 4 * 4 + 1);
}

TEST_F(Concurrency, MemoryThatChangesDuringASaveNeverPoisonsTheStore) {
  if (kThreadSanitizer) GTEST_SKIP() << "the race is the point of this test";
  const Store store(folder_);
  State state = {{"x", random_bytes(32 * kChunkSize, 1)}};
  const std::jthread scribbler([&bytes = state["x"]](const std::stop_token& stop) {
    volatile auto* raw = reinterpret_cast<unsigned char*>(bytes.data());
    for (unsigned i = 0; !stop.stop_requested(); ++i) {
      raw[i * 131'071UL % bytes.size() / 65'536 * 65'536] = static_cast<unsigned char>(i / 7 % 3);
    }
  });
  for (int round = 0; round < 20; ++round) {
    save(store, "name", state);
    const State loaded = load(store, "name");
    ASSERT_EQ(store.info("name").entries.at(0).tensor, digest(tensors_of(loaded).at(0).tensor));
  }
}

TEST(Parallel, TheCallerKeepsItsCoresHoweverSoonItsHelperEnds) {
  cpu_set_t before;
  cpu_set_t after;
  ASSERT_EQ(sched_getaffinity(0, sizeof before, &before), 0);
  for (int round = 0; round < 300 / kSweepStep; ++round) {
    parallel_for(2, 2, [](std::size_t /*task*/, int /*worker*/) {});
    ASSERT_EQ(sched_getaffinity(0, sizeof after, &after), 0);
    ASSERT_TRUE(CPU_EQUAL(&before, &after));
  }
}

}  // namespace
}  // namespace tensorcas::test
