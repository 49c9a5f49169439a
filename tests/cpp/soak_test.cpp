// Eight processes of three threads each use one store, while they are killed and paused at random.
// Shared memory holds the model, so it outlives them.

#include <sys/mman.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <random>
#include <thread>

#include "tests/cpp/support/fixtures.h"

namespace tensorcas::test {
namespace {

constexpr int kProcesses = 8;
constexpr int kThreads = 3;
constexpr int kNamesEach = 3;
constexpr int kVersions = 40;
constexpr int kAbsent = -1;

/// Only its owner changes a name, so it holds `done`, or `begun` if the owner died in between.
struct SoakedName {
  std::atomic<int> done = kAbsent;
  std::atomic<int> begun = kAbsent;
};

struct SoakModel {
  std::array<SoakedName, std::size_t{kProcesses} * kThreads * kNamesEach> names{};
  std::atomic<bool> stop = false;
  std::atomic<int> saves = 0, loads = 0, removals = 0, gcs = 0, checks = 0;
};

class Soak : public FolderTest {
 protected:
  Soak() {
    // Few and related, so that saves deduplicate against garbage and build chains on each other's.
    State state = {{"weights", random_weights(20'000, 2, 1)}};
    for (int version = 0; version < kVersions; ++version) {
      state = (version % 10 == 0 ? drifted : nudged)(state, version);
      state["frozen"] = random_bytes(20'000, version / 8);
      versions_.push_back(state);
    }
    for (int version = 0; version < 6; ++version) save(store_, "contended", versions_[version]);
    EXPECT_EQ(deepest_chain(*local_backend(folder_)), 5);
  }
  ~Soak() override { munmap(&model_, sizeof model_); }

  static std::string name_of(std::size_t index) { return "run/" + std::to_string(index); }

  int version_at(const std::string& name) const {
    try {
      const auto found = std::ranges::find(versions_, load(store_, name));
      EXPECT_NE(found, versions_.end()) << name << " is no version that was saved";
      ++model_.loads;
      return static_cast<int>(found - versions_.begin());
    } catch (const NotFoundError&) {
      return kAbsent;
    }
  }

  void settle(std::size_t index) const {
    SoakedName& name = model_.names[index];
    const int found = version_at(name_of(index));
    EXPECT_TRUE(found == name.done || found == name.begun) << name_of(index) << " has " << found;
    name.done = found;
    name.begun = found;
  }

  void step(std::size_t index, std::mt19937& generator) const {
    SoakedName& name = model_.names[index];
    const int version = static_cast<int>(generator() % kVersions);
    const auto choice = generator() % 100;
    if (choice < 30) {
      name.begun = version;
      if (choice < 20) {
        save(store_, name_of(index), versions_[version]);
      } else {
        store_.save_async(name_of(index), tensors_of(versions_[version])).get();
      }
      name.done = version;
      ++model_.saves;
    } else if (choice < 55 && name.done != kAbsent) {
      name.begun = kAbsent;
      store_.remove(name_of(index));
      name.done = kAbsent;
      ++model_.removals;
    } else if (choice < 80) {
      settle(index);
    } else if (choice < 88) {
      save(store_, "contended", versions_[version]);
      ++model_.saves;
    } else if (choice < 96) {
      EXPECT_NE(version_at("contended"), kAbsent);
      version_at(name_of(generator() % model_.names.size()));
    } else if (choice < 99) {
      store_.gc();
      ++model_.gcs;
    } else {
      const CheckResult result =
          version % 2 == 0 ? store_.check({.deep = true}) : store_.repair().check;
      EXPECT_TRUE(result.ok) << result.damage.at(0).file << result.damage.at(0).problem;
      ++model_.checks;
    }
  }

  pid_t start(std::size_t process, unsigned seed) const {
    return in_child([&] {
      std::vector<std::jthread> threads;
      for (std::size_t thread = 0; thread < kThreads; ++thread) {
        threads.emplace_back([&, thread] {
          std::mt19937 generator(seed + thread);
          const std::size_t first = (process * kThreads + thread) * kNamesEach;
          for (std::size_t i = first; i < first + kNamesEach; ++i) settle(i);
          while (!model_.stop && !HasFailure()) step(first + generator() % kNamesEach, generator);
          std::fflush(stdout);
          if (HasFailure()) _exit(1);
        });
      }
    });
  }

  SoakModel& model_ = *new (mmap(nullptr, sizeof(SoakModel), PROT_READ | PROT_WRITE,
                                 MAP_SHARED | MAP_ANONYMOUS, -1, 0)) SoakModel;
  Store store_{folder_};
  std::vector<State> versions_;
};

TEST_F(Soak, ProcessesThatAreKilledAndPausedMatchAModel) {
  using std::chrono::steady_clock;
  const auto end = steady_clock::now() + std::chrono::seconds(is_thorough() ? 240 : 3);
  std::mt19937 generator(1);
  std::array<pid_t, kProcesses> children{};
  for (std::size_t i = 0; i < kProcesses; ++i) children[i] = start(i, generator());

  int kills = 0;
  int pauses = 0;
  while (steady_clock::now() < end && !HasFailure()) {
    const std::size_t victim = generator() % kProcesses;
    const bool is_killed = generator() % 2 == 0;
    kill(children[victim], is_killed ? SIGKILL : SIGSTOP);
    if (is_killed) {
      EXPECT_EQ(status_of(children[victim]), SIGKILL);
      children[victim] = start(victim, generator());
    }
    // Now and then for longer than the others wait for the index.
    const bool is_long = !is_killed && ++pauses % 200 == 0;
    std::this_thread::sleep_for(std::chrono::milliseconds(is_long ? 12'000 : generator() % 300));
    kill(children[victim], SIGCONT);
    kills += is_killed ? 1 : 0;
  }
  model_.stop = true;
  for (const pid_t child : children) EXPECT_EQ(status_of(child), 0);

  const GcResult gc = store_.gc();
  EXPECT_EQ(gc.deferred_bytes + gc.unknown_bytes, 0);
  fs::remove_all(folder_ / "index");
  for (std::size_t i = 0; i < model_.names.size(); ++i) settle(i);
  EXPECT_THAT(store_.check({.deep = true}).damage, IsEmpty());
  EXPECT_GT(model_.saves, 0);
  std::printf(
      "%d saves, %d loads, %d removals, %d gcs, %d checks and repairs, %d kills, %d pauses\n",
      model_.saves.load(), model_.loads.load(), model_.removals.load(), model_.gcs.load(),
      model_.checks.load(), kills, pauses);
}

}  // namespace
}  // namespace tensorcas::test
