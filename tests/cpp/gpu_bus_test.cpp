// Saves and loads that encode and decode on the GPU: what crosses the bus, what becomes of the
// bases that stay there, and what follows if the kernels go wrong.

#include <random>

#include "store/device/cuda/on_device.h"
#include "store/device/cuda/side_stream.h"
#include "store/format/parity.h"
#include "tensorcas/gpu.h"
#include "tests/cpp/support/gate.h"
#include "tests/cpp/support/gpu.h"
#include "tests/cpp/support/memory_backend.h"
#include "tests/emulation/emulation.h"

namespace tensorcas::test {
namespace {

/// Like PyTorch's, it keeps what is freed for the same stream, until it is told to give way.
class CachingAllocator {
 public:
  CachingAllocator() = default;
  CachingAllocator(const CachingAllocator&) = delete;
  CachingAllocator& operator=(const CachingAllocator&) = delete;
  ~CachingAllocator() { empty_cache(); }

  Hooks hooks() {
    const auto allocate = [this](std::uint64_t bytes, Device /*device*/, Stream stream) {
      std::set<void*>& blocks = cached_[{stream, bytes}];
      void* memory = blocks.empty() ? nullptr : blocks.extract(blocks.begin()).value();
      if (memory == nullptr && cudaMalloc(&memory, bytes) != cudaSuccess) {
        return std::shared_ptr<void>();
      }
      if (bytes > kChunkSize && stream.handle == own_stream)
        scratch = static_cast<std::byte*>(memory);
      peak = std::max(peak, in_use += bytes);
      return std::shared_ptr<void>(memory, [&, bytes](void* freed) {
        in_use -= bytes;
        blocks.insert(freed);
      });
    };
    return {.allocate = allocate, .frees_in_stream_order = true};
  }

  void empty_cache() {
    for (auto& [key, blocks] : cached_) {
      for (void* block : std::exchange(blocks, {})) cudaFree(block);
    }
  }

  /// As if it had lent every block to somebody else.
  void scribble() {
    for (const auto& [key, blocks] : cached_) {
      const auto stream = static_cast<cudaStream_t>(key.first.handle);
      for (void* block : blocks) must(cudaMemsetAsync(block, 0x3C, 1, stream));
      must(cudaStreamSynchronize(stream));
    }
  }

  std::uint64_t in_use = 0;
  std::uint64_t peak = 0;
  void* own_stream = nullptr;
  std::byte* scratch = nullptr;  ///< The last large block for that stream.

 private:
  std::map<std::pair<Stream, std::uint64_t>, std::set<void*>> cached_;
};

class Bus : public GpuTest {
 protected:
  /// Its batches have 2 MiB.
  static constexpr std::uint64_t kHostBudget = 8 * kMiB;

  ~Bus() override {
    finish_pending_saves();
    emulation::fail_call(0);
    emulation::before_each_kernel({});
  }

  /// Puts weights on the GPU, and gets the self-tests out of the way.
  void start(std::size_t chunks) {
    weights_ = random_weights(chunks * kChunkSize / 2, 2, 1);
    buffer_ = gpu_->upload(weights_, 2);
    Store(root_ / "first use").save("a", {{tensor(part_of(buffer_, 0, 4096))}});
  }

  static TensorToSave tensor(const MutableBuffer& buffer) {
    const auto count = static_cast<std::int64_t>(buffer.size / 2);
    return {{"x"}, {Layout::contiguous({"bfloat16", 2}, {count}), as_const(buffer)}};
  }

  /// Moves one weight in so many by one step.
  void train(std::size_t one_in) {
    for (std::size_t i = 0; i < weights_.size(); i += 2 + random_() % (2 * one_in - 1) * 2) {
      weights_[i] ^= std::byte{1};
    }
    gpu_->write(buffer_, weights_);
  }

  /// Moves every weight so far that no other delta can rest on the result.
  void jump() {
    for (std::size_t i = 0; i < weights_.size(); i += 2) {
      weights_[i] = static_cast<std::byte>(std::to_integer<int>(weights_[i]) + random_() % 25 - 12);
    }
    gpu_->write(buffer_, weights_);
  }

  std::string name() const { return "run/" + std::to_string(step_); }
  PendingSave start_save(const Store& store) {
    ++step_;
    return store.save_async(name(), {{tensor(buffer_)}}, {.hooks = allocator_.hooks()});
  }
  SaveResult save_next(const Store& store, bool waits = true) {
    if (!waits) return start_save(store).get();
    ++step_;
    return store.save(name(), {{tensor(buffer_)}}, {.hooks = allocator_.hooks()});
  }
  bool holds_weights(const Store& store) { return load(store, name()).at("x") == weights_; }

  /// Both ways, since the last call.
  static double moved() {
    const emulation::Counters counters = emulation::take_counters();
    return static_cast<double>(counters.bytes_to_host + counters.bytes_to_device);
  }

  CachingAllocator allocator_;
  Bytes weights_;
  MutableBuffer buffer_;
  std::mt19937 random_{1};
  int step_ = 0;
};

TEST_F(Bus, ASaveMovesLittleMoreThanItStores) {
  start(kSanitized ? 2 : 9);
  for (const bool waits : {true, false}) {
    const Store store(root_ / std::to_string(waits), {.host_budget = kHostBudget});
    const Store twin(root_ / (std::to_string(waits) + " from the host"));
    for (const std::size_t one_in : {100, 100, 100, 3, 3, 3, 3, 3}) {
      train(one_in);
      moved();
      const SaveResult result = save_next(store, waits);
      EXPECT_LE(moved(), 1.1 * result.stored_bytes) << name();
      EXPECT_EQ(allocator_.in_use, 0);
      const SaveResult from_host =
          twin.save(name(), {{tensor({weights_.data(), weights_.size()})}});
      // A pack's size is rounded up to whole shards.
      EXPECT_LE(result.stored_bytes, 1.1 * from_host.stored_bytes + kShardSize) << name();
      EXPECT_TRUE(holds_weights(store));
    }
  }
}

TEST_F(Bus, DeltasThatAreTooLargeToChainKeepTheirBaseAndAreStoredAsTheyCome) {
  start(1);
  const Store store(folder_, {.host_budget = kHostBudget});
  const auto backend = local_backend(folder_);
  std::string forms;
  for (std::uint64_t before = 0; forms.size() < 12;) {
    jump();
    const std::uint64_t downloaded = save_next(store, forms.size() % 2 == 0).downloaded_bytes;
    const std::uint64_t earlier = std::exchange(before, object_bytes(*backend));
    EXPECT_NEAR(before - earlier, downloaded, 1000) << name();
    forms += downloaded > kChunkSize * 3 / 5 ? 'w' : 'd';
  }
  EXPECT_THAT(forms, testing::ContainsRegex("^wdd+wd"));
  EXPECT_TRUE(holds_weights(store));
}

TEST_F(Bus, ARunGivesUpABaseThatItHasJumpedAwayFrom) {
  start(1);
  const Store store(folder_, {.host_budget = kHostBudget});
  save_next(store);
  jump();
  EXPECT_NEAR(save_next(store).downloaded_bytes, 0.42 * kChunkSize, 0.1 * kChunkSize);
  for (int step = 0; step < 6; ++step) {
    train(100);
    const SaveResult result = save_next(store, step % 2 == 0);
    // The host gives the base up first, and the GPU follows within two saves.
    EXPECT_EQ(result.stored_bytes < kChunkSize / 10, step >= 1) << step;
    EXPECT_EQ(result.downloaded_bytes < kChunkSize / 100, step >= 3) << step;
    EXPECT_TRUE(holds_weights(store));
  }
}

TEST_F(Bus, WithoutRoomForBasesASaveMovesLessThanItsTensorsAndStillStoresDeltas) {
  start(kSanitized ? 2 : 9);
  const Store store(folder_, {.device_budget = 2 * kMiB});
  save_next(store);
  for (const bool waits : {true, false}) {
    train(100);
    moved();
    EXPECT_LT(save_next(store, waits).stored_bytes, weights_.size() / 40);
    EXPECT_LT(moved(), 0.7 * weights_.size());
    EXPECT_TRUE(holds_weights(store));
  }
  EXPECT_LT(allocator_.peak, 2 * kMiB + 4096);
}

TEST_F(Bus, ABudgetThatHoldsSomeOfTheBasesUsesThose) {
  start(16);
  const Store store(folder_, {.host_budget = kHostBudget, .device_budget = 4 * kMiB});
  save_next(store, false);
  train(100);
  EXPECT_NEAR(save_next(store, false).downloaded_bytes, 0.34 * weights_.size(), 40'000);
  EXPECT_TRUE(holds_weights(store));
  EXPECT_LT(allocator_.peak, 4 * kMiB + 4096);
}

TEST_F(Bus, ASaveLeavesASixteenthOfTheGpuFree) {
  gpu_ = std::make_unique<Gpu>(emulation::add_device(emulation::Card::kSound));
  const OnDevice scope(gpu_->device());
  start(16);
  const Store store(folder_, {.host_budget = kHostBudget});
  std::size_t free = 0;
  std::size_t total = 0;
  must(cudaMemGetInfo(&free, &total));
  gpu_->allocate(free - total / 16 - 23 * kMiB);
  for (int i = 0; i < 3; ++i) {
    train(100);
    save_next(store, false);
    must(cudaMemGetInfo(&free, &total));
    // It always takes scratch memory for one batch.
    EXPECT_GE(free + 3 * kMiB, total / 16);
  }
  EXPECT_TRUE(holds_weights(store));
}

TEST_F(Bus, WithoutABudgetASaveTakesHalfOfWhatIsFree) {
  gpu_ = std::make_unique<Gpu>(emulation::add_device(emulation::Card::kSound));
  const OnDevice scope(gpu_->device());
  std::size_t free = 0;
  std::size_t total = 0;
  must(cudaMemGetInfo(&free, &total));
  SideRoom room(gpu_->device(), /*allocator_caches=*/true, /*takes_half=*/true);
  EXPECT_FALSE(room.take(free / 2 + 1));
  EXPECT_TRUE(room.take(free / 2));
}

TEST_F(Bus, BasesThatAreGoneOrOverwrittenAreNotUsed) {
  start(2);
  const Store store(folder_, {.host_budget = kHostBudget});
  const auto chunks_sent_whole = [&] {
    train(100);
    const SaveResult result = save_next(store, false);
    EXPECT_TRUE(holds_weights(store));
    return result.downloaded_bytes / (kChunkSize / 2);
  };
  EXPECT_EQ(chunks_sent_whole(), 2);
  EXPECT_EQ(chunks_sent_whole(), 0);
  allocator_.empty_cache();
  EXPECT_EQ(chunks_sent_whole(), 2);
  allocator_.scribble();
  EXPECT_EQ(chunks_sent_whole(), 1);
  EXPECT_EQ(chunks_sent_whole(), 0);
  for (const std::string& each : store.names()) store.remove(each);
  store.gc({.grace = {}});
  EXPECT_EQ(chunks_sent_whole(), 2);
}

TEST_F(Bus, StatesThatAreSavedInTurnKeepTheirOwnBases) {
  start(3);
  const Store store(folder_, {.host_budget = kHostBudget});
  for (int step = 0; step < 3; ++step) {
    train(100);
    for (const std::size_t chunks : {1, 2}) {
      const MutableBuffer part = part_of(buffer_, (chunks - 1) * kChunkSize, chunks * kChunkSize);
      const std::string name = std::to_string(chunks) + "/" + std::to_string(step);
      const SaveResult result = store.save(name, {{tensor(part)}}, {.hooks = allocator_.hooks()});
      EXPECT_EQ(result.downloaded_bytes<10'000, step> 0) << name;
    }
  }
}

TEST_F(Bus, AChunkThatHasNothingInCommonWithItsBaseIsSentWhole) {
  start(2);
  const Store store(folder_, {.host_budget = kHostBudget});
  for (const int seed : {2, 3, 4}) {
    gpu_->write(buffer_, weights_ = random_weights(weights_.size() / 2, 2, seed));
    EXPECT_LT(save_next(store).downloaded_bytes, 0.68 * weights_.size());
    EXPECT_TRUE(holds_weights(store));
  }
}

TEST_F(Bus, APendingSaveIsABaseForTheNext) {
  start(2);
  Gate disk;
  const auto backend = std::make_shared<MemoryBackend>();
  backend->set_hook([&, caller = std::this_thread::get_id()](const auto&... /*call*/) {
    if (std::this_thread::get_id() != caller) disk.pass();
  });
  const Store store(backend, {.threads = 1, .host_budget = kHostBudget});
  start_save(store);
  train(100);
  start_save(store);
  train(100);
  const PendingSave last = start_save(store);
  gpu_->write(buffer_, Bytes(weights_.size()));
  disk.open();
  EXPECT_LT(last.get().downloaded_bytes, weights_.size() / 100);
  EXPECT_TRUE(holds_weights(store));
}

TEST_F(Bus, ASaveWhoseBaseIsRuinedInTheStoreDoesWithoutIt) {
  start(1);
  const Store store(folder_, {.host_budget = kHostBudget});
  save_next(store);
  const auto backend = local_backend(folder_);
  ruin_byte(*backend, pack_files(*backend).at(0), 1000);
  train(100);
  save_next(store);
  EXPECT_TRUE(holds_weights(store));
}

TEST_F(Bus, ALoadMovesLittleMoreThanItReads) {
  start(kSanitized ? 2 : 9);
  const Store store(folder_, {.host_budget = kHostBudget});
  const auto backend = local_backend(folder_);
  for (const std::size_t one_in : {100, 100, 100}) {
    train(one_in);
    save_next(store);
    gpu_->write(buffer_, Bytes(weights_.size()));
    moved();
    store.load_into(name(), {{{{"x"}, {tensor(buffer_).tensor.layout, buffer_}}}});
    // Each of these steps is a delta from the one before, so a load reads all that is stored.
    EXPECT_LE(moved(), 1.1 * object_bytes(*backend));
    EXPECT_TRUE(gpu_->download(buffer_) == weights_);
  }
}

TEST_F(Bus, WhatNeedsZstdIsDecodedOnTheHost) {
  start(1);
  Bytes text(kChunkSize);
  Bytes runs(kChunkSize);
  for (std::size_t i = 0; i < kChunkSize; ++i) {
    text[i] = static_cast<std::byte>(i % 1000 * 7);
    runs[i] = static_cast<std::byte>(i / 2000);
  }
  const Store store(folder_);
  std::vector tensors{tensor({weights_.data(), kChunkSize}), tensor({runs.data(), kChunkSize}),
                      flat_tensor("text", {text.data(), kChunkSize})};
  tensors[1].key = {"runs"};
  store.save("a", tensors);
  moved();
  const auto loaded = store.load("a", {.device = gpu_->device(), .stream = {gpu_->stream()}});
  EXPECT_NEAR(moved(), 2.67 * kChunkSize, 0.02 * kChunkSize);
  EXPECT_TRUE(gpu_->download(loaded.at(0).tensor.storage) == weights_);
  EXPECT_TRUE(gpu_->download(loaded.at(1).tensor.storage) == runs);
  EXPECT_TRUE(gpu_->download(loaded.at(2).tensor.storage) == text);
}

TEST_F(Bus, ADamagedChunkIsMendedOnTheHostOrLeavesItsPlaceAlone) {
  start(2);
  const Store store(folder_);
  store.save("a", {{tensor({weights_.data(), weights_.size()})}}, {});
  const auto load_onto_zeros = [&] {
    gpu_->write(buffer_, Bytes(weights_.size()));
    store.load_into("a", {{{{"x"}, {tensor(buffer_).tensor.layout, buffer_}}}});
  };
  const auto backend = local_backend(folder_);
  const std::string pack = pack_files(*backend).at(0);
  const Bytes sound = read_file(folder_ / pack);
  Bytes damaged = sound;
  damaged[100'000] ^= std::byte{1};
  write_file(folder_ / pack, damaged);
  load_onto_zeros();
  EXPECT_TRUE(gpu_->download(buffer_) == weights_);

  write_file(folder_ / pack, sound);
  ruin_byte(*backend, pack, 100'000);
  EXPECT_ERROR(load_onto_zeros(), CorruptError, "damaged");
  const Bytes after = gpu_->download(buffer_);
  for (std::size_t i = 0; i < after.size(); ++i) {
    ASSERT_TRUE(after[i] == weights_[i] || after[i] == std::byte{0}) << i;
  }
}

TEST_F(Bus, AFailureOfAnyCudaCallLeaksNothingAndCommitsNothingWrong) {
  start(1);
  buffer_.size = 9000;
  weights_.resize(buffer_.size);
  const Store store(std::make_shared<MemoryBackend>(), {.host_budget = kHostBudget});
  for (const bool waits : {true, false}) {
    for (int nth = 1;; nth += kSweepStep) {
      train(20);
      save_next(store, waits);
      train(20);
      emulation::fail_call(nth);
      bool has_failed = false;
      try {
        save_next(store, waits);
      } catch (const DeviceError&) {
        has_failed = true;
      }
      const bool was_injected = emulation::fail_call(0);
      EXPECT_EQ(allocator_.in_use, 0);
      EXPECT_TRUE(has_failed ? store.names().back() != name() : holds_weights(store)) << nth;
      if (!was_injected) break;
    }
  }
}

/// Each of its tests has a GPU of its own, since a process never trusts one again.
class LyingGpu : public Bus {
 protected:
  void plug_in(emulation::Card card) {
    ordinal_ = emulation::add_device(card);
    gpu_ = std::make_unique<Gpu>(ordinal_);
    start(1);
  }

  /// Makes the next save's last kernel, which packs a checked result, give a wrong bit.
  void spoil_last_copy(bool waits) {
    allocator_.own_stream = gpu_->stream();
    moved();
    save_next(Store(root_ / "rehearsal", {.host_budget = kHostBudget}), waits);
    emulation::before_each_kernel([this, left = emulation::take_counters().launches]() mutable {
      if (--left == 0) allocator_.scratch[kChunkSize + 1000] ^= std::byte{1};
    });
  }

  int ordinal_ = 0;
};

TEST_F(LyingGpu, ThatFailsItsTestHashesAndLeavesTheCodecToTheHost) {
  plug_in(emulation::Card::kLying);
  EXPECT_EQ(why_no_kernels(gpu_->device()), "");
  const Store store(folder_);
  EXPECT_EQ(save_next(store).downloaded_bytes, kChunkSize);
  EXPECT_EQ(save_next(store).downloaded_bytes, 0);
  gpu_->write(buffer_, Bytes(kChunkSize));
  store.load_into(name(), {{{{"x"}, {tensor(buffer_).tensor.layout, buffer_}}}});
  EXPECT_TRUE(gpu_->download(buffer_) == weights_);
}

TEST_F(LyingGpu, ThatPassedItsTestIsCaughtByTheChecksumsOfWhatItDecodes) {
  plug_in(emulation::Card::kSound);
  const Store store(folder_, {.host_budget = kHostBudget});
  EXPECT_LT(save_next(store).downloaded_bytes, kChunkSize);
  emulation::set_card(ordinal_, emulation::Card::kLying);
  gpu_->write(buffer_, Bytes(kChunkSize));
  store.load_into(name(), {{{{"x"}, {tensor(buffer_).tensor.layout, buffer_}}}});
  EXPECT_TRUE(gpu_->download(buffer_) == weights_);
  train(3);
  EXPECT_EQ(save_next(store, false).downloaded_bytes, kChunkSize);
  EXPECT_TRUE(holds_weights(store));
}

TEST_F(LyingGpu, IsCaughtByTheHostsSampleAndTheSaveStartsAgain) {
  plug_in(emulation::Card::kSound);
  spoil_last_copy(true);
  const Store store(folder_, {.host_budget = kHostBudget});
  EXPECT_EQ(save_next(store).downloaded_bytes, kChunkSize);
  EXPECT_TRUE(holds_weights(store));
}

TEST_F(LyingGpu, FailsAnAsynchronousSaveAndNotTheNext) {
  plug_in(emulation::Card::kSound);
  spoil_last_copy(false);
  const Store store(folder_, {.host_budget = kHostBudget});
  EXPECT_ERROR(save_next(store, false), Error, "encoded a chunk wrongly");
  EXPECT_THAT(store.names(), IsEmpty());
  EXPECT_EQ(save_next(store, false).downloaded_bytes, kChunkSize);
  EXPECT_TRUE(holds_weights(store));
}

}  // namespace
}  // namespace tensorcas::test
