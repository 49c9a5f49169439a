// Deltas that rest on deltas: their shape, and that gc, damage and pushes lose none of their bases.

#include "store/log/replayed_log.h"
#include "store/maintenance/add_copies.h"
#include "store/write/object_encoder.h"
#include "tensorcas/hash.h"
#include "tests/cpp/support/bucket.h"
#include "tests/cpp/support/fixtures.h"

namespace tensorcas::test {
namespace {

class Chains : public FolderTest {
 protected:
  using Step = State (*)(State, std::uint64_t);

  static std::string name_of(int step) { return "run/" + std::to_string(step); }

  /// Goes on from the last checkpoint.
  void train(const Store& store, int steps, Step move) {
    for (const int end = next_ + steps; next_ < end; ++next_) {
      save(store, name_of(next_), model_[name_of(next_)] = state_ = move(state_, next_));
    }
  }

  Address chunk_of(int step) const {
    const ByteSpan weights = model_.at(name_of(step)).at("weights");
    return blake3(weights.first(std::min(weights.size(), kChunkSize)));
  }

  static Copy copy_in(Backend& backend, const Address& chunk) {
    return ReplayedLog(backend).copies(chunk).at(0)->copy();
  }

  void ruin(const Copy& copy) const {
    ruin_byte(*backend_, pack_file(copy.pack), copy.slot.offset + copy.slot.stored_size - 2);
  }

  /// Adds one more copy of a checkpoint's chunk, as a racing writer or gc might.
  void add_delta(int step, int base, std::uint8_t depth) const {
    const Bytes& bytes = model_.at(name_of(step)).at("weights");
    const Elements elements = Elements::of({"bfloat16", 2});
    Encoder encoder;
    const Encoded delta =
        encoder.encode_delta(bytes, model_.at(name_of(base)).at("weights"), elements);
    EncodedObject object = ObjectEncoder::raw(chunk_of(step), Form::kChunk, bytes);
    Slot& slot = object.entry.slot;
    slot.codec = delta.codec;
    slot.stored_size = delta.bytes.size();
    slot.lineage = Lineage{.base = chunk_of(base), .elements = elements};
    slot.depth = depth;
    const StoreContext store(backend_, false, {.threads = 1});
    ReplayedLog log(*backend_);
    add_copies(log, store, [&](PackWriter& packs) { packs.add(object.entry, delta.bytes); });
  }

  Store new_host(const std::shared_ptr<Bucket>& bucket) {
    return Store(object_backend(bucket),
                 {.threads = 1, .index_dir = root_ / std::to_string(++hosts_)});
  }

  std::shared_ptr<MemoryBackend> backend_ = std::make_shared<MemoryBackend>();
  Store store_{backend_, {.threads = 1}};
  State state_{{"weights", random_weights(30'000, 2, 1)}};
  Model model_;
  int next_ = 0;
  int hosts_ = 0;
};

TEST_F(Chains, DenseDeltasSkipSoThatTwoLevelsAreEnough) {
  const std::vector<int> bases = {0, 1, 0, 3, 3, 0, 6};
  train(store_, 8, drifted);
  for (int step = 1; step < 8; ++step) {
    const Slot slot = copy_in(*backend_, chunk_of(step)).slot;
    ASSERT_NE(slot.base(), nullptr);
    EXPECT_EQ(*slot.base(), chunk_of(bases.at(step - 1))) << step;
  }
  train(store_, 60, drifted);
  EXPECT_EQ(deepest_chain(*backend_), 2);
  EXPECT_EQ(load_all(store_), model_);
}

TEST_F(Chains, SparseDeltasRestOnTheirParentUntilTheChainEnds) {
  state_["weights"] = random_weights(kChunkSize / 2, 2, 1);
  train(store_, 70, nudged);
  int whole = 0;
  for (int step = 1; step < 70; ++step) {
    const Slot slot = copy_in(*backend_, chunk_of(step)).slot;
    whole += slot.depth == 0 ? 1 : 0;
    if (slot.depth == 0) continue;
    EXPECT_EQ(*slot.base(), chunk_of(step - 1));
    EXPECT_LT(size_in_pack(slot), kChunkSize * 7 / 1000);
  }
  EXPECT_EQ(whole, 2);
  EXPECT_EQ(load_all(store_), model_);
}

TEST_F(Chains, TheSparseDeltasOfOneSaveShareARead) {
  constexpr int kSteps = 12;
  constexpr int kChunks = 16;
  state_["weights"] = random_weights(kChunks * kChunkSize / 2, 2, 1);
  train(store_, kSteps, nudged);
  std::atomic<int> reads = 0;
  backend_->set_hook([&](const std::string& operation, const std::string& name) {
    if (operation == "read" && name.starts_with("packs/")) ++reads;
  });
  EXPECT_EQ(load(store_, name_of(kSteps - 1)), state_);
  EXPECT_LT(reads, kChunks + 4 * kSteps);
  backend_->set_hook({});

  // Bytes that were read together with others are checked like any.
  ruin(copy_in(*backend_, chunk_of(5)));
  EXPECT_THROW(load(store_, name_of(kSteps - 1)), CorruptError);
}

TEST_F(Chains, GcComesNearAFreshStoreWhicheverCheckpointsAreKept) {
  const std::vector<std::function<bool(int)>> rules = {
      [](int step) { return step == 19; }, [](int step) { return step >= 17; },
      [](int step) { return step >= 10; }, [](int step) { return step % 5 == 4; },
      [](int step) { return step % 2 == 1 || step == 0; }};
  for (const Step move : {drifted, nudged}) {
    const auto files = std::make_shared<MemoryBackend>();
    next_ = 0;
    train(Store(files), 20, move);
    for (std::size_t rule = 0; rule < rules.size(); ++rule) {
      const auto pruned = std::make_shared<MemoryBackend>(files->files());
      const auto fresh = std::make_shared<MemoryBackend>();
      const Store store(pruned);
      for (int step = 0; step < 20; ++step) {
        const std::string name = name_of(step);
        rules[rule](step) ? void(save(Store(fresh), name, model_.at(name))) : store.remove(name);
      }
      store.gc();
      EXPECT_LE(object_bytes(*pruned), object_bytes(*fresh) * 105 / 100) << rule;
      EXPECT_EQ(load_all(store), load_all(Store(fresh)));
    }
  }
}

TEST_F(Chains, CopiesThatRestOnEachOtherAreNoCycle) {
  train(store_, 2, nudged);
  const Copy root = copy_in(*backend_, chunk_of(0));
  add_delta(0, 1, 2);
  add_delta(1, 0, 3);
  const auto copy = std::make_shared<MemoryBackend>(backend_->files());
  Store(copy).gc();
  EXPECT_EQ(load_all(Store(copy)), model_);

  ruin(root);
  EXPECT_THROW(load(store_, name_of(1)), CorruptError);
  EXPECT_EQ(store_.check({.deep = true}).hurt.size(), 2);
  EXPECT_THROW(store_.gc(), CorruptError);
}

TEST_F(Chains, GcKeepsAShallowCopyOfABaseThatHasANewerAndDeeperOne) {
  train(store_, 5, nudged);
  add_delta(2, 4, 5);
  for (const int step : {0, 1, 4}) {
    store_.remove(name_of(step));
    model_.erase(name_of(step));
  }
  Store(backend_, {.compression = Compression::kNone}).gc();  // It only repacks.
  EXPECT_EQ(load_all(store_), model_);
  EXPECT_EQ(deepest_chain(*backend_), 3);
}

TEST_F(Chains, OneSoundCopyOfEachLinkIsEnough) {
  constexpr int kSteps = 20;
  train(store_, kSteps, nudged);
  for (int step = 1; step < kSteps; ++step) {
    const Copy older = copy_in(*backend_, chunk_of(step));
    add_delta(step, step - 1, step);
    ruin(step % 3 == 0 ? older : copy_in(*backend_, chunk_of(step)));
  }
  const Store readonly(backend_, {.readonly = true});
  EXPECT_EQ(load(readonly, name_of(kSteps - 1)), state_);
  EXPECT_THAT(readonly.check({.deep = true}).hurt, IsEmpty());
  store_.gc();
  EXPECT_EQ(load_all(store_), model_);
}

TEST_F(Chains, ADamagedLinkHurtsWhatFollowsUntilItIsSavedOrFetchedAgain) {
  train(store_, 8, nudged);
  const Store backup(std::make_shared<MemoryBackend>());
  store_.push(backup);
  const Copy link = copy_in(*backend_, chunk_of(3));
  ruin(link);
  EXPECT_ERROR(load(store_, name_of(7)), CorruptError, "for its base in " + pack_file(link.pack));
  const CheckResult check = store_.repair().check;
  EXPECT_EQ(check.hurt.size(), 5);
  EXPECT_EQ(check.damage.size(), 1);
  store_.gc();

  const Store twin(std::make_shared<MemoryBackend>(backend_->files()));
  save(twin, name_of(3), model_.at(name_of(3)));
  EXPECT_EQ(load_all(twin), model_);

  EXPECT_THAT(store_.repair({.from = &backup}).actions,
              testing::Contains(HasSubstr("fetch 1 lost")));
  store_.gc();
  EXPECT_EQ(load_all(store_), model_);
}

TEST_F(Chains, ALinkThatNeedsItsTwinIsMended) {
  train(store_, 6, nudged);
  const Copy link = copy_in(*backend_, chunk_of(2));
  backend_->flip_byte(pack_file(link.pack), link.slot.offset + link.slot.stored_size - 2);
  EXPECT_EQ(load(store_, name_of(5)), state_);
  train(store_, 1, nudged);
  store_.gc();
  EXPECT_THAT(store_.check({.deep = true}).damage, IsEmpty());
  EXPECT_EQ(load_all(store_), model_);
}

TEST_F(Chains, APushMergesTheLinksThatItSkips) {
  const auto files = std::make_shared<MemoryBackend>();
  const Store target(files);
  const auto push_after = [&](int steps) {
    train(store_, steps, nudged);
    for (int step = next_ - steps; step < next_ - 1; ++step) store_.remove(name_of(step));
    store_.push(target);
    EXPECT_EQ(load(target, name_of(next_ - 1)), state_);
    return copy_in(*files, chunk_of(next_ - 1)).slot;
  };
  const Slot first = push_after(4);
  EXPECT_EQ(first.lineage.value().base, chunk_of(0));
  const Slot next = push_after(1);
  EXPECT_EQ(next.stored_size, copy_in(*backend_, chunk_of(4)).slot.stored_size);
  const Slot merged = push_after(3);
  EXPECT_EQ(merged.lineage.value().base, chunk_of(4));
  EXPECT_EQ(merged.depth, 3);
}

TEST_F(Chains, AtAUrlALongOneCostsASmallManifestAndAFewRequestsForEachLink) {
  constexpr int kSteps = 12;
  state_["weights"] = random_weights(5 * kChunkSize / 2, 2, 1);
  const auto bucket = std::make_shared<Bucket>();
  const Store store = new_host(bucket);
  for (int other = 0; other < 30; ++other) save(store, "other", {{"x", random_bytes(100, other)}});
  const auto bytes_of_next_save = [&] {
    const std::uint64_t before =
        bucket->files.used_bytes("log/") + bucket->files.used_bytes("packs/");
    train(store, 1, nudged);
    return bucket->files.used_bytes("log/") + bucket->files.used_bytes("packs/") - before;
  };
  train(store, 1, nudged);
  const std::uint64_t first = bytes_of_next_save();
  train(store, kSteps - 3, nudged);
  EXPECT_LT(bytes_of_next_save(), first * 11 / 10);
  ASSERT_EQ(deepest_chain(*object_backend(bucket)), kSteps - 1);

  const Store host = new_host(bucket);
  host.names();
  const int before = bucket->requests;
  EXPECT_EQ(load(host, name_of(kSteps - 1)), state_);
  EXPECT_LE(bucket->requests - before, 3 * kSteps);

  store.prune("run/", {.keep_every = 2});
  store.gc();
  EXPECT_EQ(load(new_host(bucket), name_of(kSteps - 1)), state_);
}

class KeptBase : public Chains {
 protected:
  KeptBase() { state_["weights"] = random_weights(kSize / 2, 2, 1); }

  /// Returns the share of the state's size that it read.
  double save_async(const Store& store, Step move) {
    state_ = move(state_, next_);
    backend_->take_bytes_read();
    const SaveResult result = store.save_async(name_of(next_), tensors_of(state_)).get();
    EXPECT_TRUE(next_++ == 0 || result.stored_bytes < kSize / 4);
    return static_cast<double>(backend_->take_bytes_read()) / kSize;
  }

  /// Each save of this size scrubs a quarter of what it counts on.
  static constexpr std::size_t kSize = 16 * kMiB;
};

TEST_F(KeptBase, AnAsynchronousSaveReadsOnlyTheBasesThatItScrubs) {
  save_async(store_, nudged);
  const double all = save_async(store_, nudged);
  EXPECT_GT(all, 0.6);
  double four_saves = 0;
  for (int step = 0; step < 4; ++step) four_saves += save_async(store_, nudged);
  EXPECT_NEAR(four_saves, all, 0.1);
  EXPECT_EQ(load(store_, name_of(next_ - 1)), state_);
}

TEST_F(KeptBase, SavesStopRestingOnABaseThatHasRottedWithinOneRoundOfScrubbing) {
  for (int step = 0; step < 2; ++step) save_async(store_, nudged);
  model_[name_of(1)] = state_;
  ruin(copy_in(*backend_, chunk_of(1)));
  for (int step = 0; step < 4; ++step) save_async(store_, nudged);
  EXPECT_EQ(load(store_, name_of(next_ - 1)), state_);
}

TEST_F(KeptBase, DamageThatAScrubFindsInOneBaseMakesTheNextSaveReadThemAll) {
  for (int step = 0; step < 3; ++step) save_async(store_, nudged);
  const auto size_of = [&](const std::string& file) { return backend_->used_bytes(file); };
  const std::string pack = std::ranges::max(pack_files(*backend_), {}, size_of);
  Bytes bytes = *backend_->files().at(pack);
  std::fill_n(bytes.begin(), bytes.size() * 9 / 10, std::byte{0});
  backend_->put(pack, bytes);
  for (const char* name : {"run/100", "run/101"})
    store_.save_async(name, tensors_of(state_ = nudged(state_, ++next_))).get();
  EXPECT_EQ(load(store_, "run/101"), state_);
}

TEST_F(KeptBase, NothingIsKeptBeyondTheHostBudget) {
  const Store store(backend_, {.threads = 1, .host_budget = 8 * kMiB});
  for (int step = 0; step < 2; ++step) save_async(store, nudged);
  EXPECT_GT(save_async(store, nudged), 0.5);
  EXPECT_EQ(load(store, name_of(2)), state_);
}

}  // namespace
}  // namespace tensorcas::test
