#include <sys/wait.h>

#include <fstream>
#include <thread>

#include "store/device/available_memory.h"
#include "tensorcas/postponement.h"
#include "tests/cpp/support/fixtures.h"
#include "tests/cpp/support/gate.h"
#include "tests/cpp/support/memory_backend.h"

namespace tensorcas::test {
namespace {

class Async : public FolderTest {
 protected:
  ~Async() override {
    disk_.open();
    finish_pending_saves();
  }

  /// No save commits until disk_ is opened.
  void stall_the_disk() {
    backend_->set_hook([&](const std::string& operation, const std::string& /*name*/) {
      if (operation == "publish") disk_.pass();
    });
  }

  Gate disk_;
  std::shared_ptr<MemoryBackend> backend_ = std::make_shared<MemoryBackend>();
  Store store_{backend_, {.host_budget = 16 * kMiB}};
};

TEST_F(Async, SavesHoldTheValuesAtTheirCallsAndCommitInOrder) {
  stall_the_disk();
  std::vector<PendingSave> pending;
  for (const int seed : {1, 2, 3}) {
    pending.push_back(store_.save_async(std::to_string(seed), tensors_of(sample_state(seed))));
  }
  EXPECT_FALSE(pending.front().done());
  EXPECT_THAT(store_.names(), IsEmpty());
  disk_.open();
  EXPECT_EQ(load(store_, "2"), sample_state(2));
  save(store_, "4", sample_state(1));
  EXPECT_THAT(store_.names(), ElementsAre("1", "2", "3", "4"));
  EXPECT_EQ(pending.front().get().address, store_.info("4").record.address);
}

TEST_F(Async, TheCallWaitsWhenTheBudgetIsUsedUpAndMayBeCancelled) {
  stall_the_disk();
  const State state = {{"x", random_bytes(7 * kMiB, 1)}};
  int reports = 0;
  const Hooks impatient{[&](std::uint64_t /*done*/, std::uint64_t /*total*/) {
    if (++reports == 4) throw std::logic_error("cancel");
  }};
  // The first has left its staging behind by the time that it stalls.
  for (const char* name : {"1", "2", "3"}) store_.save_async(name, tensors_of(state));
  EXPECT_ERROR(store_.save_async("4", tensors_of(state), {.hooks = impatient}), std::logic_error,
               "cancel");
  disk_.open();
  store_.wait();
  store_.save_async("5", tensors_of(state)).get();
  EXPECT_THAT(store_.names(), ElementsAre("1", "2", "3", "5"));
}

TEST_F(Async, APostponedSaveBeginsOnceSomethingNeedsIt) {
  constexpr std::chrono::hours kForGood(24);
  const State state = {{"x", random_bytes(13 * kMiB, 1)}};
  std::atomic<int> operations = 0;
  backend_->set_hook([&](const std::string& operation, const std::string& /*name*/) {
    if (operation == "publish") ++operations;
  });
  Postponement first(kForGood);
  const PendingSave pending = store_.save_async("a", tensors_of(sample_state(1)));
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  EXPECT_EQ(operations, 0);
  first.end();
  pending.get();

  const Postponement until_a_load(kForGood);
  store_.save_async("b", tensors_of(sample_state(2)));
  EXPECT_EQ(load(store_, "b"), sample_state(2));

  const Postponement until_the_budget_is_used_up(kForGood);
  store_.save_async("c", tensors_of(state));
  store_.save_async("d", tensors_of(state)).get();

  const Postponement briefly(std::chrono::milliseconds(1));
  store_.save_async("e", tensors_of(state)).get();
  backend_->set_hook({});
}

TEST_F(Async, AStateLargerThanTheBudgetStreamsThrough) {
  const State state = {{"x", random_bytes(13 * kMiB, 1)}};
  const Store store(backend_, {.host_budget = 1});
  store.save_async("a", tensors_of(state));
  EXPECT_EQ(load(store, "a"), state);
}

TEST_F(Async, AFailureOfAnyOperationIsReportedOnceAndSparesLaterSaves) {
  const State state = {{"x", random_bytes(5000, 1)}};
  int failures = 0;
  for (int nth = 1;; ++nth) {
    SCOPED_TRACE(nth);
    const auto backend = std::make_shared<MemoryBackend>();
    const Store store(backend);
    std::atomic<int> operations = 0;
    backend->set_hook([&](const std::string& /*operation*/, const std::string& /*name*/) {
      if (++operations == nth) throw IoError(EIO, "injected");
    });
    const PendingSave pending = store.save_async("a", tensors_of(state));
    pending.wait();
    backend->set_hook({});
    try {
      store.wait();
      EXPECT_THAT(store.names(), ElementsAre("a"));
    } catch (const IoError& error) {
      EXPECT_STREQ(error.what(), "the background save of 'a' failed: injected");
      EXPECT_ERROR(pending.get(), IoError, "injected");
      ++failures;
    }
    store.save_async("b", tensors_of(state));
    EXPECT_EQ(load(store, "b"), state);
    if (operations < nth) break;
  }
  EXPECT_GE(failures, 8);
}

TEST_F(Async, AHookMaySaveAsASignalHandlerWould) {
  const Hooks preempted{[&](std::uint64_t /*done*/, std::uint64_t /*total*/) {
    store_.save_async("urgent", tensors_of(sample_state(2))).get();
  }};
  store_.save_async("routine", tensors_of(sample_state(1)), {.hooks = preempted});
  EXPECT_EQ(load(store_, "urgent"), sample_state(2));
  EXPECT_EQ(load(store_, "routine"), sample_state(1));
}

TEST_F(Async, ThreadsShareOneSmallBudget) {
  const Store store(backend_, {.host_budget = 4 * kMiB});
  std::vector<std::jthread> threads;
  for (int seed = 0; seed < 4; ++seed) {
    threads.emplace_back([&, seed] {
      const State state = sample_state(seed);
      for (int turn = 0; turn < 3; ++turn)
        store.save_async(std::to_string(seed), tensors_of(state));
      EXPECT_EQ(load(store, std::to_string(seed)), state);
    });
  }
}

TEST_F(Async, AForkedChildNeitherWaitsForNorHarmsItsParentsSaves) {
  if (kSanitized) GTEST_SKIP() << "the sanitizers do not support threads after such a fork";
  const Store store(folder_);
  const State state = {{"x", random_bytes(16 * kMiB, 1)}};
  for (int turn = 0; turn < 10; ++turn) {
    const PendingSave pending = store.save_async("parent", tensors_of(state));
    std::this_thread::sleep_for(std::chrono::milliseconds(turn));
    const pid_t child = fork();
    if (child == 0) {
      store.save_async("child", tensors_of(sample_state(turn)));
      finish_pending_saves();
      _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    pending.get();
    EXPECT_EQ(load(store, "child"), sample_state(turn));
  }
  EXPECT_EQ(load(store, "parent"), state);
}

TEST_F(Async, TheDefaultBudgetHeedsEveryControlGroupAbove) {
  const auto put = [&](const fs::path& path, const char* text) {
    fs::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text;
  };
  put("proc/meminfo", "MemTotal: 900 kB\nMemAvailable: 100 kB\n");
  EXPECT_EQ(available_memory(root_), 102'400);
  put("proc/self/cgroup", "0::/job/step\n");
  put("sys/fs/cgroup/job/step/memory.max", "max\n");
  put("sys/fs/cgroup/job/memory.max", "9000\n");
  put("sys/fs/cgroup/job/memory.current", "8000\n");
  put("sys/fs/cgroup/job/memory.stat", "anon 5\ninactive_file 300\nactive_file 20\n");
  EXPECT_EQ(available_memory(root_), 1320);
}

}  // namespace
}  // namespace tensorcas::test
