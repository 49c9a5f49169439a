#include "tensorcas/object_storage.h"

#include <thread>

#include "store/log/log_files.h"
#include "store/log/summary_files.h"
#include "tests/cpp/support/bucket.h"
#include "tests/cpp/support/shards.h"

namespace tensorcas::test {
namespace {

class Objects : public FolderTest {
 protected:
  static State tensors(std::size_t count, std::size_t bytes) {
    State state;
    for (std::size_t i = 0; i < count; ++i)
      state["weights" + std::to_string(i)] = random_weights(bytes / 2, 2, i);
    return state;
  }

  int requests_of(const std::function<void()>& action) const {
    const int before = bucket_->requests;
    action();
    return bucket_->requests - before;
  }

  const std::shared_ptr<Bucket> bucket_ = std::make_shared<Bucket>();
  const Store store_{object_backend(bucket_, std::chrono::milliseconds(100))};
};

TEST_F(Objects, RequestsDoNotGrowWithTensors) {
  const State first = tensors(kSanitized ? 300 : 1500, 4096);
  const State second = drifted(first, 1);
  std::uint64_t whole = 0;
  EXPECT_LT(requests_of([&] { whole = save(store_, "run/1", first).stored_bytes; }), 50);
  EXPECT_LT(
      requests_of([&] { EXPECT_LT(save(store_, "run/2", second).stored_bytes, whole * 3 / 4); }),
      100);
  EXPECT_LT(requests_of([&] { save(store_, "run/3", second, {.verify = true}); }), 100);
  EXPECT_LT(requests_of([&] { EXPECT_EQ(load(store_, "run/2"), second); }), 50);
  EXPECT_LT(requests_of([&] { EXPECT_TRUE(store_.check({.deep = true}).ok); }), 100);
  EXPECT_LT(requests_of([&] { store_.push(Store(folder_), {.prefix = "run/2"}); }), 100);
  store_.prune("run/", {.keep_last = 1});
  EXPECT_LT(requests_of([&] { EXPECT_GT(store_.gc().freed_bytes, 0); }), 250);
  EXPECT_EQ(load(store_, "run/3"), second);
}

TEST_F(Objects, OneKeyDownloadsLittleElse) {
  const State state = tensors(12, kMiB);
  save(store_, "a", state);
  bucket_->files.take_bytes_read();
  EXPECT_EQ(load(store_, "a", {.keys = {{"weights5"}}}).at("weights5"), state.at("weights5"));
  EXPECT_LT(bucket_->files.take_bytes_read(), kMiB);
}

TEST_F(Objects, AHostsRanksReadEachNewTableOnceAndWithOneRequest) {
  constexpr int kPacks = 200;
  const Store joiner(object_backend(bucket_), {.threads = 1, .index_dir = root_ / "joiner"});
  save_in_parts(std::vector(kPacks, joiner), "a", tensors(1, 8 * kPacks));
  bucket_->files.set_hook([](const std::string& operation, const std::string& /*name*/) {
    if (operation == "read") std::this_thread::sleep_for(std::chrono::milliseconds(2));
  });
  const auto four_ranks = [&] {
    std::array<std::jthread, 4> ranks;
    for (std::jthread& rank : ranks)
      rank = std::jthread([&] { EXPECT_EQ(store_.stats().snapshots, 1); });
  };
  EXPECT_LT(requests_of(four_ranks), kPacks + 100);
}

TEST_F(Objects, ACommitWhoseAnswerIsLostCountsOnce) {
  bucket_->loses_a_commits_answer = true;
  save(store_, "a", sample_state(1));
  EXPECT_FALSE(bucket_->loses_a_commits_answer);
  EXPECT_EQ(last_listed_record(bucket_->files), 1);
  EXPECT_EQ(store_.stats().packs, 1);
}

TEST_F(Objects, AnOutageAtAnyRequestIsNeverTakenForDamage) {
  const Store impatient(object_backend(bucket_, {}));
  const State old = tensors(2, 8192);
  save(impatient, "run/1", old);
  for (int nth = 1, failed = 1; failed != 0; nth += kSweepStep) {
    SCOPED_TRACE(nth);
    const State next = drifted(old, nth);
    failed = 0;
    bucket_->down_from = bucket_->requests + nth;
    try {
      EXPECT_EQ(load(impatient, "run/1"), old);
      save(impatient, "run/2", next);
    } catch (const IoError& error) {
      failed = error.code();
      EXPECT_EQ(failed, ETIMEDOUT);
    }
    bucket_->down_from = INT_MAX;
    if (failed == 0 || store_.contains("run/2")) {
      EXPECT_EQ(load(store_, "run/2"), next);
      store_.remove("run/2");
    }
  }
  for (std::uint64_t number = last_listed_record(bucket_->files);
       number > last_listed_summary(bucket_->files); --number) {
    const LogRecord record = read_record(bucket_->files, number).value();
    for (const Change& change : record.changes)
      EXPECT_FALSE(std::holds_alternative<SuspectPack>(change));
  }
  store_.gc();
  EXPECT_TRUE(store_.check({.deep = true}).ok);
  EXPECT_EQ(pack_files(bucket_->files).size(), 1);
}

TEST_F(Objects, ASaveWritesAgainWhatWasDeletedFromTheBucket) {
  const State state = sample_state(1);
  save(store_, "a", state);
  bucket_->files.remove("packs/" + bucket_->files.list("packs").front());
  EXPECT_GT(save(store_, "b", state).new_bytes, 0);
  EXPECT_EQ(load(store_, "a"), state);
}

TEST_F(Objects, TwoStoresWithOneUrlDoNotShareAnIndex) {
  save(store_, "a", sample_state(1));
  const Store twin(object_backend(std::make_shared<Bucket>()));
  Snapshot snapshot = store_.open("a");
  store_.push(twin);
  save(twin, "b", sample_state(2));
  EXPECT_EQ(snapshot.sound_entries().size(), 3);
  EXPECT_TRUE(store_.check().damage.empty());
  EXPECT_EQ(last_listed_record(bucket_->files), 1);
}

}  // namespace
}  // namespace tensorcas::test
