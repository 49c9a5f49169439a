// What saves and loads cost in requests, on a host that has never seen the store.

#include "store/log/replayed_log.h"
#include "tests/cpp/support/bucket.h"
#include "tests/cpp/support/shards.h"

namespace tensorcas::test {
namespace {

class Manifests : public FolderTest {
 protected:
  struct Cost {
    int requests;
    std::uint64_t bytes;
  };

  static State weights(std::size_t count, std::size_t bytes) {
    State state;
    for (std::size_t i = 0; i < count; ++i)
      state["weights" + std::to_string(i)] = random_weights(bytes / 2, 2, i);
    return state;
  }

  Store new_host() {
    return Store(object_backend(bucket_),
                 {.threads = 1, .index_dir = root_ / std::to_string(++hosts_)});
  }

  Cost cost_of(const std::function<void()>& action) const {
    const int before = bucket_->requests;
    bucket_->files.take_bytes_read();
    action();
    return {bucket_->requests - before, bucket_->files.take_bytes_read()};
  }

  static void expect_own_shards(const Store& store, const std::string& name, const State& state,
                                int rank, int ranks) {
    Snapshot snapshot = store.open(name);
    const std::vector<StoredTensor> tensors = snapshot.tensors(snapshot.all_entries());
    const std::vector<ShardToSave> shards = shards_of(state, rank, ranks);
    std::vector<Bytes> memory(shards.size());
    std::vector<BoxRead> reads;
    for (std::size_t i = 0; i < shards.size(); ++i) {
      memory[i].resize(shards[i].values.size);
      reads.push_back({tensors[i].storage,
                       tensors[i].layout,
                       shards[i].box,
                       {memory[i].data(), memory[i].size()}});
    }
    snapshot.reader().read_boxes(reads);
    for (std::size_t i = 0; i < shards.size(); ++i)
      EXPECT_EQ(std::memcmp(memory[i].data(), shards[i].values.data, memory[i].size()), 0);
  }

  std::shared_ptr<Bucket> bucket_ = std::make_shared<Bucket>();
  int hosts_ = 0;
};

TEST_F(Manifests, ASmallSaveAndALoadOfOneKeyTakeTenRequestsAtMost) {
  const Store store = new_host();
  Model model;
  State state = weights(4, 64'000);
  state["frozen"] = random_bytes(64'000, 1);
  for (int step = 0; step < 12; ++step) {
    const std::string name = "run/" + std::to_string(step);
    model[name] = state = drifted(state, step);
    const Cost cost = cost_of([&] { save(store, name, state, {.structure = bytes_of("pickle")}); });
    EXPECT_LE(cost.requests, step == 0 ? 20 : 10) << name;
  }
  for (const auto& [name, saved] : model) {
    const Cost cost = cost_of([&, &name = name, &saved = saved] {
      EXPECT_EQ(load(new_host(), name, {.keys = {{"weights2"}}}).at("weights2"),
                saved.at("weights2"));
    });
    EXPECT_LE(cost.requests, 10) << name;
  }
}

TEST_F(Manifests, ASaveOfDeltasReadsEachPackOfBasesWithOneRequest) {
  const State first = weights(1, (kSanitized ? 8 : 24) * kMiB);
  const Store store = new_host();
  const std::uint64_t whole = save(store, "run/1", first).stored_bytes;
  const State second = drifted(first, 1);
  EXPECT_LE(
      cost_of([&] { EXPECT_LT(save(store, "run/2", second).stored_bytes, whole / 2); }).requests,
      18);
  EXPECT_EQ(load(new_host(), "run/2"), second);
}

TEST_F(Manifests, OneKeyTakesTenRequestsAtMostHoweverManyThreadsSavedIt) {
  const State first = weights(3, (kSanitized ? 2 : 6) * kMiB);
  const State second = drifted(first, 1);
  const auto host = [&](const char* name) {
    return Store(object_backend(bucket_), {.index_dir = root_ / name});
  };
  save(host("writer"), "run/1", first);
  save(host("writer"), "run/2", second);
  const Cost cost = cost_of([&] {
    EXPECT_EQ(load(host("new"), "run/2", {.keys = {{"weights1"}}}).at("weights1"),
              second.at("weights1"));
  });
  EXPECT_LE(cost.requests, 10);
}

TEST_F(Manifests, ASaveThatGuessesTheNextRecordNoticesWhatHappenedMeanwhile) {
  const State first = weights(3, 2 * kMiB);
  const Store store = new_host();
  save(store, "run/1", first);
  for (const int commits : {1, 40}) {  // After so many, gc deletes the number that it guesses.
    SaveOptions options;
    options.hooks.progress = [&, is_first = true](auto...) mutable {
      if (!std::exchange(is_first, false)) return;
      const Store other = new_host();
      for (int i = 0; i < commits; ++i) save(other, "other", {{"x", random_bytes(8, i)}});
      other.gc();
    };
    const State next = drifted(first, commits);
    save(store, "run/2", next, options);
    EXPECT_EQ(load(new_host(), "run/2"), next);
    EXPECT_EQ(load(store, "other").at("x"), random_bytes(8, commits - 1));
  }
  EXPECT_TRUE(new_host().check({.deep = true}).ok);
}

TEST_F(Manifests, WhatARankReadsDoesNotGrowWithTheRanks) {
  std::vector<std::pair<int, int>> counts;
  for (const int ranks : is_thorough() ? std::vector{64, 256, 1024}
                         : kSanitized  ? std::vector{40}
                                       : std::vector{40, 120}) {
    bucket_ = std::make_shared<Bucket>();
    const State first = weights(3, std::size_t{4096} * ranks);
    const State second = drifted(first, 1);
    save_in_parts(std::vector(ranks, new_host()), "run/1", first);
    const Cost load = cost_of([&] { expect_own_shards(new_host(), "run/1", first, 7, ranks); });
    const Cost save =
        cost_of([&] { new_host().save_part("run/2", shards_of(second, 7, ranks)).receipt(); });
    counts.emplace_back(load.requests, save.requests);
    std::printf("%d ranks: a load takes %d requests, and a save %d\n", ranks, load.requests,
                save.requests);

    const SaveResult again = save_in_parts(std::vector(ranks, new_host()), "run/2", first);
    EXPECT_EQ(again.new_bytes, 0);
    expect_own_shards(new_host(), "run/2", first, 2, 3);
  }
  for (const auto& [load, save] : counts) {
    EXPECT_LE(load, 14);
    EXPECT_LE(save, 30);
  }
}

TEST_F(Manifests, AHostFindsWhatGcHasMovedOrAManifestHasLost) {
  constexpr int kRanks = 36;
  const State first = weights(2, std::size_t{4096} * kRanks);
  const State second = drifted(first, 1);
  const Store store = new_host();
  save_in_parts(std::vector(kRanks, store), "run/1", first);
  save_in_parts(std::vector(kRanks, store), "run/2", second);
  const auto before = std::make_shared<Bucket>();
  for (const auto& [name, bytes] : bucket_->files.files()) before->files.put(name, *bytes);
  store.gc();
  EXPECT_LT(cost_of([&] { expect_own_shards(new_host(), "run/2", second, 7, kRanks); }).requests,
            kRanks);

  bucket_ = before;
  const ManifestPages pages =
      ReplayedLog(bucket_->files).manifest_of(new_host().list().back().address);
  ruin_byte(bucket_->files, pack_file(pages.at(0).copy.pack), pages.at(0).copy.slot.offset + 20);
  EXPECT_EQ(load(new_host(), "run/2"), second);
  EXPECT_THAT(new_host().check({.deep = true}).hurt, IsEmpty());
  new_host().gc();
  EXPECT_EQ(load(new_host(), "run/2"), second);
}

}  // namespace
}  // namespace tensorcas::test
