// gc never removes what a name needs, whatever happens beside it or to it.

#include <sys/wait.h>

#include <csignal>
#include <random>

#include "store/log/log_files.h"
#include "store/log/replayed_log.h"
#include "tests/cpp/support/fixtures.h"
#include "tests/cpp/support/memory_backend.h"

namespace tensorcas::test {
namespace {

class Gc : public FolderTest {
 protected:
  struct Clone {
    std::shared_ptr<MemoryBackend> backend;
    Store store{backend, {.threads = 1}};
  };

  Clone clone() const { return {std::make_shared<MemoryBackend>(backend_->files())}; }

  static void expect_whole(const Store& store, const Model& model) {
    EXPECT_EQ(store.names().size(), model.size());
    for (const auto& [name, state] : model) EXPECT_EQ(load(store, name), state) << name;
  }

  /// Checks that one more gc leaves little more than a fresh store would hold.
  static void expect_tidy(const Clone& subject, const Model& model) {
    const Clone fresh{std::make_shared<MemoryBackend>()};
    for (const auto& [name, state] : model) save(fresh.store, name, state);
    EXPECT_EQ(subject.store.gc().deferred_bytes, 0);
    EXPECT_LT(subject.backend->used_bytes("packs/"), fresh.backend->used_bytes("packs/") * 11 / 10);
    expect_whole(subject.store, model);
  }

  /// Runs `outer` many times, each time with `inner` in the middle of another of its operations.
  void interleave(const std::function<void(const Store&)>& outer,
                  const std::function<void(const Store&)>& inner, const Model& model) const {
    for (int nth = 1;; nth += long_sweep_step()) {
      SCOPED_TRACE(nth);
      const Clone subject = clone();
      std::atomic<int> operations = 0;
      subject.backend->set_hook([&](const std::string& operation, const std::string& name) {
        if (operation == "read" || operation.starts_with("append")) return;
        if ((is_thorough() || !name.starts_with("spare")) && ++operations == nth)
          inner(subject.store);
      });
      outer(subject.store);
      subject.backend->set_hook({});
      if (operations < nth) return;
      expect_whole(subject.store, model);
      expect_tidy(subject, model);
      if (HasFailure()) return;
    }
  }

  std::string pack_of(std::uint64_t record) const {
    return pack_file(pack_added_by(*backend_, record).id);
  }

  std::shared_ptr<MemoryBackend> backend_ = std::make_shared<MemoryBackend>();
  Store store_{backend_};
  State gone_ = removed_state();
  Model live_ = fill_with_history(store_);
};

TEST_F(Gc, ADryRunChangesNothingAndForetellsTheResult) {
  const MemoryBackend::Files before = backend_->files();
  const GcResult plan = Store(backend_, {.readonly = true}).gc({.dry_run = true});
  EXPECT_EQ(backend_->files(), before);

  const std::uint64_t used = backend_->used_bytes("packs/");
  const GcResult result = store_.gc();
  EXPECT_EQ(used - backend_->used_bytes("packs/"), result.freed_bytes);
  EXPECT_NEAR(plan.freed_bytes, result.freed_bytes, 100);
  expect_tidy(clone(), live_);

  const MemoryBackend::Files after = backend_->files();
  EXPECT_EQ(store_.gc().freed_bytes, 0);
  EXPECT_EQ(backend_->files(), after);
}

TEST_F(Gc, ALargeStoreMovesInRoundsThatForgetWhatIsDropped) {
  for (std::uint64_t step = 0; step < 12; ++step) {
    State& state = live_["many/" + std::to_string(step)];
    for (std::uint64_t i = 0; i < 700; ++i)
      state[std::to_string(i)] = WireWriter().put(step).put(i).take();
    save(store_, "many/" + std::to_string(step), state);
  }
  ReplayedLog before(*backend_);
  ASSERT_GT(before.objects().size(), 25'000);
  store_.gc();
  EXPECT_THAT(pack_files(*backend_),
              testing::SizeIs(testing::AllOf(testing::Ge(3), testing::Le(6))));
  expect_whole(store_, live_);

  before.catch_up();
  before.forget_dropped_objects();
  EXPECT_EQ(before.objects().size(), ReplayedLog(*backend_).objects().size());
}

TEST_F(Gc, ItFollowsKindsAndSpacesThatItDoesNotKnow) {
  const Bytes& bytes = gone_.at("x");
  Transaction transaction = store_.begin();
  const Address storage = transaction.put_storages({{{{bytes.data(), bytes.size()}}}}).front();
  const Node folded{"new kind", std::vector(5000, storage), random_bytes(100'000, 1)};
  transaction.commit({{"new space", "a"}, transaction.put_node(folded)});
  store_.gc();
  EXPECT_EQ(store_.reader().node(folded.address()), folded);
  EXPECT_EQ(store_.reader().read_storage(storage), bytes);
}

TEST_F(Gc, ASaveMayBringGarbageBackAtAnyMoment) {
  Model model = live_;
  State& revenant = model["run/5"] = drifted(live_.at("run/4"), 9);
  revenant["x"] = gone_.at("x");
  const auto collect = [](const Store& store) { store.gc(); };
  const auto save_it = [&](const Store& store) { save(store, "run/5", revenant); };
  interleave(collect, save_it, model);
  interleave(save_it, collect, model);
}

TEST_F(Gc, ASaveMayLengthenAChainThatItIsRecodingAtAnyMoment) {
  State state = live_.at("run/4");
  for (int step = 5; step < 10; ++step) {
    const std::string name = "run/" + std::to_string(step);
    save(store_, name, live_[name] = state = nudged(state, step));
  }
  store_.remove("run/6");
  live_.erase("run/6");
  ASSERT_GE(deepest_chain(*backend_), 4);
  Model model = live_;
  model["run/10"] = state = nudged(state, 10);
  const auto collect = [](const Store& store) { store.gc(); };
  const auto save_it = [&](const Store& store) { save(store, "run/10", state); };
  interleave(collect, save_it, model);
  interleave(save_it, collect, model);
}

TEST_F(Gc, AnObjectMayBeKeptBothAsADeltaAndAsABase) {
  const State middle = drifted({{"weights", live_.at("run/4").at("weights")}}, 10);
  const State child = drifted(middle, 11);
  const auto among_garbage = [](State state, int seed) {
    state["garbage"] = random_bytes(30'000, seed);
    return state;
  };
  // Two racing saves store it whole, as the base of `child`, and as a delta.
  backend_->set_hook(
      [&, raced = false](const std::string& operation, const std::string& /*name*/) mutable {
        if (operation != "put" || std::exchange(raced, true)) return;
        save(store_, "old/whole", among_garbage(middle, 1));
        save(store_, "old/child", child);
      });
  save(store_, "old/delta", among_garbage(middle, 2), {.parent = "run/4"});
  backend_->set_hook({});
  save(store_, "middle", live_["middle"] = middle);
  for (const std::string& name : store_.names("old/")) store_.remove(name);

  const Store store(backend_, {.compression = Compression::kNone});  // So that gc only repacks.
  const Hooks once{[&](std::uint64_t /*done*/, std::uint64_t /*total*/) {
    if (live_.emplace("child", child).second) save(store_, "child", child);
  }};
  store.gc({.hooks = once});
  expect_whole(store_, live_);
}

TEST_F(Gc, ItLeavesRoomWhileItCannotDelete) {
  for (int i = 0; i < 12; ++i) {
    State state = {{"kept", random_bytes(200'000, i)}, {"dropped", random_bytes(50'000, 20 + i)}};
    save(store_, std::to_string(i), state);
    state.erase("dropped");
    save(store_, std::to_string(i), state);
  }
  backend_->set_capacity(backend_->used_bytes() + 2 * kMiB);
  const Reader busy = store_.reader();
  EXPECT_GT(store_.gc().deferred_bytes, 0);
  store_.gc();
  EXPECT_GT(backend_->free_space(), kMiB * 9 / 10);
}

TEST_F(Gc, ASaveDoesNotCountOnAPackWithADamagedTable) {
  save(store_, "back", live_["back"] = sample_state(1));
  store_.remove("back");
  ruin_byte(*backend_, pack_of(8), body_size(pack_added_by(*backend_, 8)) - 30);
  EXPECT_EQ(store_.gc().unknown_bytes, backend_->used_bytes(pack_of(8)));
  save(store_, "back", live_["back"]);
  expect_whole(clone().store, live_);
}

TEST_F(Gc, SafetyDoesNotRestOnMarkers) {
  Model model = live_;
  State& revenant = model["run/5"] = drifted(live_.at("run/4"), 9);
  revenant["x"] = gone_.at("x");
  for (int nth = 1; !HasFailure(); nth += kSweepStep) {
    SCOPED_TRACE(nth);
    const Clone subject = clone();
    std::atomic<int> operations = 0;
    subject.backend->set_hook([&](const std::string& operation, const std::string& /*name*/) {
      if (operation == "read" || ++operations != nth) return;
      for (const std::string& name : subject.backend->list("")) {
        if (name.starts_with("busy-")) subject.backend->remove(name);
      }
      subject.store.gc();
    });
    save(subject.store, "run/5", revenant);
    expect_whole(subject.store, model);
    subject.backend->set_hook({});
    if (operations < nth) break;
  }
}

TEST_F(Gc, LoadsAndOtherGcsMayRunAtAnyMoment) {
  const auto collect = [](const Store& store) { store.gc(); };
  interleave([&](const Store& store) { expect_whole(store, live_); }, collect, live_);
  interleave(collect, collect, live_);
}

TEST_F(Gc, AnOpenSnapshotKeepsItsPacksUntilItIsClosed) {
  {
    Snapshot snapshot = store_.open("run/4");
    store_.remove("run/3");
    store_.remove("run/4");
    EXPECT_EQ(store_.gc({.dry_run = true}).freed_bytes, 0);
    EXPECT_EQ(store_.gc().deferred_bytes, backend_->used_bytes("packs/"));
    const Address storage = snapshot.tensors({{1}}).front().storage;
    EXPECT_EQ(snapshot.reader().read_storage(storage), live_.at("run/4").at("weights"));
  }
  store_.gc();
  EXPECT_THAT(backend_->list("packs"), IsEmpty());
  EXPECT_EQ(store_.stats().unique_bytes, 0);
}

TEST_F(Gc, AReadOnlyReaderFollowsWhatMovesAndIsToldWhatWent) {
  const Store readonly(backend_, {.readonly = true});
  Snapshot kept = readonly.open("run/4");
  Snapshot removed = readonly.open("run/3");
  store_.remove("run/3");
  store_.gc();
  EXPECT_EQ(kept.reader().read_storage(kept.tensors({{1}}).front().storage),
            live_.at("run/4").at("weights"));
  EXPECT_ERROR(removed.tensors({{1}}), NotFoundError, "was removed");
}

TEST_F(Gc, ItDeletesNothingIfANeededPackOrRecordIsMissing) {
  for (const std::string& lost : {pack_of(2), pack_of(6), log_file(3), log_file(6)}) {
    const Clone subject = clone();
    subject.store.names();  // An index that knows better must not matter.
    subject.backend->remove(lost);
    subject.backend->remove("spare-" + lost);
    const MemoryBackend::Files before = subject.backend->files();
    EXPECT_ERROR(subject.store.gc(), CorruptError, "missing");
    EXPECT_EQ(subject.backend->files(), before);
  }
}

TEST_F(Gc, ItLeavesPacksThatNoRecordExplains) {
  save(store_, "late", sample_state(1));
  const std::string pack = pack_of(8);
  for (const char* folder : {kLogFolder, kSpareLogFolder}) backend_->remove(log_file(8, folder));
  EXPECT_EQ(store_.gc().unknown_bytes, backend_->used_bytes(pack));
  EXPECT_GT(backend_->used_bytes(pack), 0);
}

TEST_F(Gc, ItKeepsTheSoundOneOfTwoCopies) {
  const State state = {{"x", random_bytes(40'000, 7)}};
  Transaction slow = store_.begin();
  const Address storage = slow.put_storages({{{{state.at("x").data(), 40'000}}}}).front();
  save(store_, "twin", state);
  slow.commit({{"elsewhere", "twin"}, storage});
  live_["twin"] = state;
  for (const std::uint64_t record : {8, 9}) {
    const Clone subject = clone();
    ruin_byte(*subject.backend, pack_of(record), 100);
    subject.store.gc();
    expect_whole(subject.store, live_);
  }
}

TEST_F(Gc, ItChecksWhatItHasWrittenBeforeDroppingTheOriginal) {
  backend_->set_hook([&](const std::string& operation, const std::string& name) {
    if (operation != "publish done") return;
    backend_->flip_byte(name, 100);
    backend_->remove("spare-" + name);
  });
  store_.gc();
  backend_->set_hook({});
  expect_whole(store_, live_);
}

TEST_F(Gc, ItNamesASnapshotThatItFindsDamaged) {
  ruin_byte(*backend_, pack_of(6), 100);
  EXPECT_ERROR(store_.gc(), CorruptError, "'run/4' needs");
  store_.remove("run/4");
  live_.erase("run/4");
  expect_tidy(clone(), live_);
}

TEST_F(Gc, ItWorksOnAFullDisk) {
  for (const bool is_quota : {false, true}) {
    const Clone subject = clone();
    subject.backend->set_capacity(UINT64_MAX);
    subject.store.gc();  // Creates the reserve.
    Model model = live_;
    for (int i = 0; i < 8; ++i) {
      const State kept = {{"kept", random_bytes(200'000, 10 + i)}};
      State both = kept;
      both["dropped"] = random_bytes(200'000, 20 + i);
      save(subject.store, "both/" + std::to_string(i), both);
      save(subject.store, "kept/" + std::to_string(i), model["kept/" + std::to_string(i)] = kept);
    }
    save(subject.store, "both/8", {{"x", random_bytes(300'000, 30)}});
    subject.backend->set_capacity(subject.backend->used_bytes(), is_quota);
    EXPECT_ERROR(save(subject.store, "last", {}), IoError, "full");
    subject.store.prune("both/", {.keep_last = 1});
    subject.store.remove("both/8");
    expect_tidy(subject, model);
    EXPECT_GT(subject.backend->used_bytes("reserve"), 0);
  }
}

TEST_F(Gc, ItRemovesWhatAKilledSaveLeft) {
  if (kSanitized) GTEST_SKIP() << "the sanitizers do not support threads after such a fork";
  const Store store(folder_);
  save(store, "a", gone_);
  const std::vector<fs::path> before = files_in(folder_ / "packs");
  const State large = {{"x", random_bytes(70 * kMiB, 1)}};
  const pid_t child = fork();
  if (child == 0) {
    Transaction transaction = store.begin();
    transaction.put_storages({{{{large.at("x").data(), large.at("x").size()}}}});
    while (local_backend(folder_)->list("packs").size() < 2) usleep(1000);
    raise(SIGSTOP);
  }
  waitpid(child, nullptr, WUNTRACED);
  const GcResult while_alive = store.gc();
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  EXPECT_EQ(while_alive.freed_bytes + while_alive.unknown_bytes, 0);
  EXPECT_GE(store.gc().freed_bytes, 64 * kMiB);
  EXPECT_EQ(files_in(folder_ / "packs"), before);
  EXPECT_THAT(
      local_backend(folder_)->list(""),
      testing::UnorderedElementsAre("canary", "config", "index", "log", "packs", "reserves",
                                    "spare-canary", "spare-log", "spare-packs", "summaries"));
}

TEST_F(Gc, RandomHistoriesMatchAModel) {
  std::mt19937 generator(1);
  std::vector<State> history = {live_.at("run/3"), live_.at("run/4")};
  for (int step = 0; step < (kSanitized ? 60 : 300) && !HasFailure(); ++step) {
    const std::string name = "run/" + std::to_string(generator() % 6);
    const auto choice = generator() % 8;
    if (choice < 3) history.push_back((step % 50 < 25 ? drifted : nudged)(history.back(), step));
    if (choice < 4) {
      live_[name] = choice < 3 ? history.back() : history[generator() % history.size()];
      save(store_, name, live_[name]);
    } else if (choice < 6 && live_.erase(name) != 0) {
      store_.remove(name);
    } else {
      const auto busy = choice == 6 ? std::optional(store_.reader()) : std::nullopt;
      store_.gc();
      expect_whole(store_, live_);
    }
  }
}

}  // namespace
}  // namespace tensorcas::test
