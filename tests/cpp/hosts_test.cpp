// Several hosts on one lagging file system. A seeded scheduler runs the real code, and changes
// hosts between any two of their file operations.

#include <condition_variable>
#include <random>
#include <thread>

#include "store/backend/forwarding_backend.h"
#include "store/log/compaction.h"
#include "store/log/log_files.h"
#include "store/log/marker.h"
#include "store/log/summary_files.h"
#include "tests/cpp/support/memory_backend.h"
#include "tests/cpp/support/shards.h"

namespace tensorcas::test {
namespace {

/// Lets one of its threads run at a time. Now and then it stops one until the others have ended, or
/// have gone a long way.
class Scheduler {
 public:
  explicit Scheduler(unsigned seed) : seed_(seed), random_(seed) {}

  void run(const std::vector<std::function<void()>>& actors) {
    for (std::size_t i = 0; i < actors.size(); ++i) wakes_at_[i] = 0;
    std::vector<std::jthread> threads;
    threads.reserve(actors.size());
    for (std::size_t i = 0; i < actors.size(); ++i) {
      threads.emplace_back([&, i] {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, [&] { return running_ == i; });
        lock.unlock();
        self = i;
        try {
          actors[i]();
        } catch (const Error& error) {
          ADD_FAILURE() << "with seed " << seed_ << ": " << error.what();
        }
        lock.lock();
        wakes_at_.erase(i);
        choose();
      });
    }
  }

  /// Threads that the store starts to write packs go through, while their actor has its turn.
  void yield() {
    if (!self) return;
    std::unique_lock lock(mutex_);
    ++now_;
    const auto dice = random_() % 100;
    if (dice >= 12) return;
    if (dice < 2) wakes_at_[*self] = now_ + random_() % 600;
    choose();
    changed_.wait(lock, [&] { return running_ == self; });
  }

 private:
  void choose() {
    std::uint64_t earliest = UINT64_MAX;
    for (const auto& [actor, time] : wakes_at_) earliest = std::min(earliest, time);
    now_ = std::max(now_, earliest);
    std::vector<std::size_t> awake;
    for (const auto& [actor, time] : wakes_at_) {
      if (time <= now_) awake.push_back(actor);
    }
    if (!awake.empty()) running_ = awake[random_() % awake.size()];
    changed_.notify_all();
  }

  static inline thread_local std::optional<std::size_t> self;
  unsigned seed_;
  std::mt19937 random_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::size_t, std::uint64_t> wakes_at_;
  std::uint64_t now_ = 0;
  std::size_t running_ = 0;
};

/// One host's view. Like NFS, it repeats old listings, that of the summaries only within its lag.
/// It goes on denying a file that it once found missing, and sometimes finds its own work when a
/// request is sent again.
class LaggingView final : public Backend {
 public:
  LaggingView(MemoryBackend& server, Scheduler& scheduler, unsigned seed)
      : server_(server),
        scheduler_(scheduler),
        random_(seed),
        takes_inline_packs_(seed / 4 % 2 == 1),
        location_(server.location() + "-" + std::to_string(seed)) {}

  /// How often a host has created a record under a number whose record had been deleted.
  static inline std::atomic<int> reused_numbers = 0;

  std::string location() const override { return location_; }
  std::chrono::milliseconds lag() const override { return std::chrono::milliseconds(8); }
  // With those, each gc that frees one writes a summary and deletes the records before it.
  bool takes_inline_packs() const override { return takes_inline_packs_; }

  std::unique_ptr<FileWriter> create(const std::string& name) override {
    change(name);
    return server_.create(name);
  }
  bool put_if_absent(const std::string& name, ByteSpan bytes) override {
    scheduler_.yield();
    if (!server_.put_if_absent(name, bytes)) return false;
    if (name.starts_with("log/") && name < log_file(last_listed_summary(server_))) ++reused_numbers;
    change(name);
    const std::lock_guard lock(mutex_);
    return random_() % 8 != 0;
  }
  void touch(const std::string& name) override {
    change(name);
    server_.touch(name);
  }
  void remove(const std::string& name) override {
    change(name);
    server_.remove(name);
  }

  std::unique_ptr<FileReader> open(const std::string& name) override {
    scheduler_.yield();
    auto file = server_.open(name);
    const std::lock_guard lock(mutex_);
    if (!file) denials_[name] = random_() % 3;
    if (!file || denials_[name] == 0) return file;
    --denials_[name];
    return nullptr;
  }
  std::vector<std::string> list(const std::string& folder) override {
    scheduler_.yield();
    const std::lock_guard lock(mutex_);
    const bool is_due = folder == kSummaryFolder && ++stale_looks_ % 3 == 0;
    if (!listings_.contains(folder) || random_() % 2 == 0 || is_due)
      listings_[folder] = server_.list(folder);
    return listings_[folder];
  }

 private:
  void change(const std::string& name) {
    scheduler_.yield();
    const std::lock_guard lock(mutex_);
    denials_.erase(name);
  }

  MemoryBackend& server_;
  Scheduler& scheduler_;
  std::mutex mutex_;
  std::mt19937 random_;
  bool takes_inline_packs_;
  int stale_looks_ = 0;
  std::string location_;
  std::map<std::string, unsigned> denials_;
  std::map<std::string, std::vector<std::string>> listings_;
};

class Hosts : public FolderTest {
 protected:
  /// Few enough that saves keep counting on what gc is about to take. They differ
  /// so little that they form chains.
  static State version(unsigned number) {
    return nudged(
        {{"frozen", random_bytes(3000, number % 2)}, {"weights", random_weights(4096, 2, 7)}},
        number % 5);
  }

  void simulate(unsigned seed) {
    const auto server = std::make_shared<MemoryBackend>();
    Scheduler scheduler(seed);
    std::vector<Store> hosts;
    for (unsigned i = 0; i < 4; ++i) {
      hosts.emplace_back(std::make_shared<LaggingView>(*server, scheduler, 4 * seed + i),
                         StoreOptions{.threads = 1});
    }
    Model model;
    const auto writer = [&](const std::string& prefix, std::span<const Store> ranks) {
      return [&, prefix, ranks] {
        write(prefix, ranks, model, seed + static_cast<unsigned>(ranks.size()));
      };
    };
    // Without grace, every writer looks to gc as if it had been paused for hours, or had a wrong
    // clock.
    const auto collector = [&](const Store& host, std::chrono::seconds grace) {
      return [&host, grace] {
        for (int round = 0; round < 3; ++round) host.gc({.grace = grace});
      };
    };
    const auto mender = [&] { hosts[3].repair(); };
    scheduler.run(
        {writer("a/", std::span(hosts).first(1)), writer("b/", std::span(hosts).subspan(1, 2)),
         collector(hosts[2], std::chrono::seconds(0)),
         seed % 3 == 0 ? std::function<void()>(mender) : collector(hosts[3], kDefaultGrace)});

    chains_ += deepest_chain(*server) > 1 ? 1 : 0;
    const Store truth(server);
    for (const std::string& name : truth.names("lost+found/")) truth.remove(name);
    ASSERT_EQ(load_all(truth), model);
    ASSERT_THAT(truth.check({.deep = true}).hurt, IsEmpty());
    for (const Store& host : hosts) {
      for (int look = 0; look < 4; ++look) host.names();
      ASSERT_EQ(load_all(host), model);
    }
  }

  void write(const std::string& prefix, std::span<const Store> ranks, Model& model, unsigned seed) {
    std::mt19937 random(seed);
    for (int step = 0; step < 4; ++step) {
      const std::string name = prefix + std::to_string(random() % 2);
      if (model.contains(name) && random() % 2 == 0) {
        ranks[0].remove(name);
        model.erase(name);
      }
      const State state = version(random());
      try {
        ranks.size() == 1 ? save(ranks[0], name, state) : save_in_parts(ranks, name, state);
      } catch (const ConflictError&) {
        ++conflicts_;
        continue;
      }
      ++saves_;
      model[name] = state;
      EXPECT_EQ(load(ranks[0], name), state);
    }
  }

  int saves_ = 0;
  int conflicts_ = 0;
  int chains_ = 0;
};

TEST_F(Hosts, NoInterleavingCommitsHolesOrLosesASave) {
  const unsigned fewest = is_thorough() ? 2000 : kSanitized ? 4 : 40;
  // Winning a number again is rare, and any change to the store moves it to other seeds.
  const auto wants_more = [&](unsigned seed) {
    return seed < fewest || (!kSanitized && LaggingView::reused_numbers == 0 && seed < 1000);
  };
  unsigned seed = 0;
  for (; wants_more(seed) && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    simulate(seed);
  }
  std::cout << seed << " runs, " << saves_ << " saves, " << conflicts_ << " refused, "
            << LaggingView::reused_numbers << " numbers won again\n";
  EXPECT_TRUE(kSanitized || LaggingView::reused_numbers > 0);
  EXPECT_GT(saves_, conflicts_);
  EXPECT_TRUE(kSanitized || conflicts_ > 0);
  EXPECT_TRUE(kSanitized || chains_ > 0);
}

TEST_F(Hosts, APackThatIsGoneBeforeItsRecordShowsIsNoDamage) { simulate(499); }

/// Denies the files of a record for the first looks, as a host may that has looked for them early.
class DenyingView final : public ForwardingBackend {
 public:
  DenyingView(std::shared_ptr<Backend> server, std::uint64_t record, int denials)
      : ForwardingBackend(std::move(server)),
        denials_{{log_file(record), denials}, {log_file(record, kSpareLogFolder), denials}} {}

  std::string location() const override { return ForwardingBackend::location() + "-denying"; }
  std::chrono::milliseconds lag() const override { return std::chrono::seconds(5); }
  std::unique_ptr<FileReader> open(const std::string& name) override {
    return denials_[name]-- > 0 ? nullptr : ForwardingBackend::open(name);
  }
  std::unique_ptr<FileReader> open_sized(const std::string& name, std::uint64_t) override {
    return open(name);
  }

 private:
  std::map<std::string, int> denials_;
};

TEST_F(Hosts, ARecordThatShowsLaterThanItsSummaryIsNoDamage) {
  const Store writer(folder_);
  const Model model = {{"a", version(0)}, {"b", version(1)}};
  for (const auto& [name, state] : model) save(writer, name, state);
  const auto server = local_backend(folder_);
  const std::uint64_t record = last_listed_record(*server);
  ASSERT_TRUE(pack_added_by(*server, record).id.is_inline());
  ReplayedLog log(*server);
  write_summary(*server, log);

  const auto host = [&] {
    return Store(std::make_shared<DenyingView>(server, record, 8), {.threads = 1});
  };
  EXPECT_EQ(load_all(host()), model);
  EXPECT_THAT(host().check().hurt, IsEmpty());
  host().repair();
  host().gc();
  EXPECT_EQ(load_all(writer), model);
}

TEST_F(Hosts, AMarkerFromAClockThatIsFarAheadExpiresToo) {
  const auto files = std::make_shared<MemoryBackend>();
  const Store store(files);
  save(store, "a", sample_state(1));
  store.remove("a");
  const std::int64_t now = std::time(nullptr);
  files->touch(MarkerInfo{.began_at_s = now + 60, .tag = 1}.file());
  files->touch(MarkerInfo{.began_at_s = now + 1'000'000, .tag = 2}.file());
  EXPECT_GT(store.gc().deferred_bytes, 0);
  EXPECT_EQ(list_markers(*files).size(), 1);
  EXPECT_EQ(store.gc({.grace = std::chrono::seconds(30)}).deferred_bytes, 0);
  EXPECT_EQ(files->used_bytes("packs/"), 0);
  EXPECT_ERROR(store.gc({.grace = std::chrono::seconds(-1)}), InvalidArgumentError, "grace");
}

TEST_F(Hosts, TheIndexGoesWhereItIsTold) {
  const StoreOptions options{.index_dir = root_ / "indexes"};
  save(Store(folder_, options), "a", sample_state(1));
  save(Store(root_ / "other", options), "b", sample_state(1));
  EXPECT_FALSE(fs::exists(folder_ / "index"));
  EXPECT_EQ(std::distance(fs::directory_iterator(root_ / "indexes"), {}), 2);
  EXPECT_THAT(Store(folder_, options).names(), ElementsAre("a"));
}

}  // namespace
}  // namespace tensorcas::test
