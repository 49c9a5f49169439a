// The log stays short, and no host that was paused meanwhile is misled by the records that are
// gone.

#include "store/log/compaction.h"
#include "store/index/indexed_log.h"
#include "store/log/log_files.h"
#include "store/log/summary_files.h"
#include "tests/cpp/support/disk.h"
#include "tests/cpp/support/fixtures.h"
#include "tests/cpp/support/memory_backend.h"

namespace tensorcas::test {
namespace {

class Compaction : public FolderTest {
 protected:
  Compaction() { backend_->allow_inline_packs(); }

  static State tiny(int seed) { return {{"x", random_bytes(100, seed)}}; }
  /// Each number is a host with an index of its own.
  Store host(int number) const {
    return Store(backend_, {.threads = 1, .index_dir = root_ / std::to_string(number)});
  }
  void compact() const {
    ReplayedLog log(*backend_);
    write_summary(*backend_, log);
    trim_log(*backend_, log, log.summarized());
  }
  /// Runs `meanwhile` at the next such operation on a record.
  void pause_at(const char* when, const std::function<void()>& meanwhile) const {
    backend_->set_hook(
        [=, done = false](const std::string& operation, const std::string& name) mutable {
          if (operation == when && name.starts_with("log/") && !std::exchange(done, true))
            meanwhile();
        });
  }

  std::shared_ptr<MemoryBackend> backend_ = std::make_shared<MemoryBackend>();
};

TEST_F(Compaction, AStoreThatKeepsThreeSnapshotsStaysSmall) {
  const int saves = is_thorough() ? 20'000 : 150 / kSweepStep;
  const Store store(folder_, {.threads = 1});
  for (int step = 1; step <= saves; ++step) {
    save(store, "run/" + std::to_string(step), tiny(step));
    store.prune("run/", {.keep_last = 3});
    if (step % 300 == 0 || step == saves) store.gc();
  }
  const StoreStats stats = store.stats();
  EXPECT_LT(stats.files, 110);
  EXPECT_GT(stats.files, files_in(folder_).size());
  EXPECT_LT(stats.disk_bytes, 2 * kMiB);
  EXPECT_EQ(load_all(Store(folder_, {.index_dir = root_ / "new"})).size(), 3);
}

TEST_F(Compaction, CommitsCompactTheLogWithoutAnyGc) {
  if (kSanitized) GTEST_SKIP() << "it takes a thousand commits, in one thread";
  const Store store = host(0);
  save(store, "a", tiny(1));
  IndexFolder folder("compaction", false, root_);
  IndexedLog log(*backend_, folder);
  for (int i = 0; i < 1100; ++i)
    log.commit([] { return std::vector<Change>{RemoveName{{"none", "none"}}}; });
  EXPECT_LT(list_records(*backend_).size(), 600);
  EXPECT_EQ(load(store, "a"), tiny(1));
}

TEST_F(Compaction, AHostThatWasAwayCatchesUpFromTheSummary) {
  for (const char* name : {"a", "b", "c", "d"}) save(host(0), name, tiny(name[0]));
  host(1).remove("b");
  save(host(1), "a", tiny(9));
  save(host(1), "e", tiny(5));
  host(1).gc();
  EXPECT_THAT(host(0).names(), ElementsAre("c", "d", "a", "e"));
  EXPECT_EQ(load_all(host(0)), load_all(host(2)));
  EXPECT_EQ(host(0).stats().stored_bytes, host(2).stats().stored_bytes);
}

TEST_F(Compaction, AWriterThatWinsADeletedNumberCommitsAgain) {
  for (const char* name : {"a", "b"}) save(host(0), name, tiny(name[0]));
  pause_at("put", [&] {
    host(1).remove("b");
    compact();
  });
  save(host(0), "slow", tiny(3));
  for (const int number : {0, 1, 2})
    EXPECT_EQ(load_all(host(number)), (Model{{"a", tiny('a')}, {"slow", tiny(3)}}));
  EXPECT_TRUE(host(0).check({.deep = true}).ok);
}

TEST_F(Compaction, NoReaderBelievesSuchARecord) {
  for (const char* name : {"a", "b"}) save(host(0), name, tiny(name[0]));
  host(2).names();
  pause_at("put", [&] {
    host(1).remove("b");
    compact();
    backend_->put(log_file(3), encode_record(3, 0, {{RemoveName{{kSnapshots, "a"}}}}));
    EXPECT_THAT(host(2).names(), ElementsAre("a"));
  });
  save(host(0), "slow", tiny(3));
}

TEST_F(Compaction, ACommitThatIsSummarizedAtOnceCountsOnce) {
  save(host(0), "a", tiny(1));
  pause_at("put done", [&] {
    host(1).remove("slow");
    compact();
  });
  save(host(0), "slow", tiny(3));
  EXPECT_THAT(host(0).names(), ElementsAre("a"));
}

TEST_F(Compaction, NoSingleLostFileBringsBackAnOldVersion) {
  for (int version = 1; version <= 3; ++version) save(host(0), "a", tiny(version));
  compact();
  for (const auto& [name, bytes] : backend_->files()) {
    SCOPED_TRACE(name);
    const auto copy = std::make_shared<MemoryBackend>(backend_->files());
    copy->remove(name);
    const Store store(copy);
    EXPECT_EQ(load(store, "a"), tiny(3));
    save(store, "b", tiny(4));
    EXPECT_TRUE(store.repair().check.ok);
    EXPECT_EQ(load_all(store).size(), 2);
  }
}

TEST_F(Compaction, WithoutAnySummaryNothingIsWrittenUntilRepairHasFoundTheSnapshots) {
  save(host(0), "a", tiny(1));
  save(host(0), "b", tiny(2));
  host(1).remove("a");
  compact();
  for (const std::string& name : backend_->list(kSummaryFolder))
    backend_->remove(kSummaryFolder + ("/" + name));
  for (const int number : {0, 2})
    EXPECT_ERROR(save(host(number), "c", tiny(3)), CorruptError, "tensorcas repair");
  EXPECT_ERROR(host(2).gc(), CorruptError, "tensorcas repair");
  EXPECT_TRUE(host(2).repair().check.ok);
  EXPECT_EQ(load(host(0), "b"), tiny(2));
}

TEST_F(Compaction, TheSnapshotInALostRecordsFileIsFound) {
  save(host(0), "a", tiny(1));
  save(host(0), "b", tiny(2));
  const Bytes file = *backend_->files().at(log_file(2));
  ruin_byte(*backend_, log_file(2), text_of(file).find("tcas.log") + 30);
  const RepairResult result = host(1).repair();
  host(1).gc();
  EXPECT_EQ(load(host(1), result.found.at(0)), tiny(2));
}

TEST_F(Compaction, ASmallSaveSyncsItsFileAndItsFolderAndNothingElse) {
  const Store store(folder_);
  for (const char* name : {"a", "b"}) save(store, name, tiny(name[0]));
  std::atomic<int> syncs = 0;
  const Disk disk(folder_, [&](std::string_view call) {
    if (call == "fsync") ++syncs;
    return Disk::Fate{};
  });
  save(store, "c", {{"x", random_bytes(kMiB, 1)}});
  EXPECT_EQ(syncs, 2);
}

}  // namespace
}  // namespace tensorcas::test
