// What only the emulation can show about the GPU path, and that the emulation is as strict as it
// claims to be.

#include "tests/emulation/emulation.h"

#include <thread>

#include "tensorcas/hash.h"
#include "tests/cpp/support/gate.h"
#include "tests/cpp/support/gpu.h"
#include "tests/cpp/support/memory_backend.h"

// The library has no use for it, so the stand-in's header leaves it out.
extern "C" cudaError_t cudaStreamQuery(cudaStream_t stream);

namespace tensorcas::test {
namespace {

class Emulated : public GpuTest {
 protected:
  ~Emulated() override {
    emulation::before_each_kernel({});
    emulation::fail_call(0);
    emulation::support_memory_pools(true);
  }

  SaveResult save_buffer(const std::string& name, const MutableBuffer& buffer) {
    return store_.save(name, {{flat_tensor("x", as_const(buffer))}});
  }

  /// A process does that once for each GPU, which is not to count as any later call's work.
  void run_self_tests() {
    const MutableBuffer buffer = gpu_->upload(random_weights(kChunkSize / 2, 2, 1));
    Store(root_ / "self-tests").save("a", {{flat_tensor("x", as_const(buffer))}});
  }

  Store store_{folder_, {.device_budget = 2 * kChunkSize}};
};

TEST_F(Emulated, UnchangedChunksNeverLeaveTheDevice) {
  Bytes data = random_bytes(8 * kChunkSize, 1);
  const MutableBuffer buffer = gpu_->upload(data);
  save_buffer("1", buffer);

  emulation::take_counters();
  save_buffer("2", buffer);
  emulation::Counters counters = emulation::take_counters();
  EXPECT_EQ(counters.bytes_to_host, 8 * sizeof(Address));
  EXPECT_EQ(counters.launches, 1);

  data[5 * kChunkSize] ^= std::byte{1};
  gpu_->write(buffer, data);
  save_buffer("3", buffer);
  counters = emulation::take_counters();
  EXPECT_EQ(counters.bytes_to_host, kChunkSize + 9 * sizeof(Address));
  EXPECT_EQ(counters.device_wide_waits, 0);
  EXPECT_EQ(load(store_, "3"), (State{{"x", data}}));
}

TEST_F(Emulated, EqualChunksLeaveTheDeviceOnce) {
  const MutableBuffer buffer = gpu_->upload(Bytes(8 * kChunkSize));
  emulation::take_counters();
  save_buffer("a", buffer);
  EXPECT_EQ(emulation::take_counters().bytes_to_host, kChunkSize + 9 * sizeof(Address));
}

TEST_F(Emulated, ManyStoragesTakeOneLaunch) {
  const MutableBuffer buffer = gpu_->upload(random_bytes(1000, 1));
  const std::vector<ConstBuffer> buffers(kSanitized ? 100 : 100'000,
                                         as_const(part_of(buffer, 1, 9)));
  emulation::take_counters();
  EXPECT_EQ(hash_chunks(buffers).size(), buffers.size());
  EXPECT_EQ(emulation::take_counters().launches, 1);
}

TEST_F(Emulated, PendingDigestsTakeOneLaunchAndWaitForNothingElse) {
  const MutableBuffer buffer = gpu_->upload(random_bytes(1000, 1));
  const std::vector<ConstTensor> tensors(50, {Layout::contiguous({}, {1000}), as_const(buffer)});
  const Address expected = digest(tensors.front());
  const std::uint64_t before = emulation::live_device_bytes();
  emulation::take_counters();
  PendingDigests pending(tensors);
  EXPECT_EQ(cudaStreamQuery(gpu_->stream()), cudaErrorNotReady);
  EXPECT_EQ(emulation::live_device_bytes(), before);
  gpu_->fill_later(buffer, std::byte{7});
  std::thread([&] { EXPECT_EQ(pending.get(), std::vector(50, expected)); }).join();
  EXPECT_EQ(cudaStreamQuery(gpu_->stream()), cudaErrorNotReady);
  const emulation::Counters counters = emulation::take_counters();
  EXPECT_EQ(counters.launches, 1);
  EXPECT_EQ(counters.bytes_to_host, 50 * sizeof(Address));
}

TEST_F(Emulated, StagingStaysWithinTheBudgetAndIsReturned) {
  constexpr std::uint64_t kTables = 8192 * (24 + 16);  // A row and padding for each piece.
  const MutableBuffer buffer = gpu_->upload(random_bytes(16 * kChunkSize, 1));
  run_self_tests();
  const std::uint64_t before = emulation::live_device_bytes();
  emulation::take_counters();
  save_buffer("a", buffer);
  gpu_->write(buffer, Bytes(buffer.size));
  store_.load_into("a", {{{{"x"}, {Layout::contiguous({}, {16 * kChunkSize}), buffer}}}});
  EXPECT_LE(emulation::take_counters().peak_device_bytes, 2 * kChunkSize + kTables);
  EXPECT_EQ(emulation::live_device_bytes(), before);
}

TEST_F(Emulated, AnotherStreamsWritesNeverPoisonTheStoreOrLeaveHoles) {
  // The first chunk changes before every kernel; the last two are equal to what it was at first.
  const MutableBuffer buffer = gpu_->upload(Bytes(3 * kChunkSize));
  int kernels = 0;
  emulation::before_each_kernel([&] { *static_cast<int*>(buffer.data) = kernels++; });
  save_buffer("a", buffer);
  emulation::before_each_kernel({});

  const State loaded = load(store_, "a");
  EXPECT_EQ(loaded.at("x").at(0), std::byte{1});
  EXPECT_EQ(store_.info("a").entries.at(0).tensor, digest(tensors_of(loaded).at(0).tensor));
  save(store_, "zeros", {{"x", Bytes(kChunkSize)}});
  EXPECT_EQ(load(store_, "zeros"), (State{{"x", Bytes(kChunkSize)}}));
}

TEST_F(Emulated, AFailureOfAnyCudaCallIsAnErrorThatLeaksNothing) {
  const Bytes data = random_bytes(4 * kChunkSize + 1, 1);
  const MutableBuffer source = gpu_->upload(data);
  const MutableBuffer target = gpu_->allocate(data.size());
  const std::uint64_t before = emulation::live_device_bytes();
  // It can do without device memory and pinned memory, and must then be right all the same.
  const auto errors_in = [&](const std::function<void(int)>& operation) {
    for (int nth = 1, errors = 0;; ++nth) {
      try {
        operation(nth);
        if (!emulation::fail_call(0)) return errors;
      } catch (const DeviceError& error) {
        ++errors;
        EXPECT_THAT(error.what(), HasSubstr("CUDA failed while"));
      }
      EXPECT_EQ(emulation::live_device_bytes(), before);
    }
  };
  EXPECT_GT(errors_in([&](int nth) {
              const Store store(root_ / std::to_string(nth), {.device_budget = 2 * kChunkSize});
              emulation::fail_call(nth);
              try {
                store.save("a", {{flat_tensor("x", as_const(source))}});
              } catch (const DeviceError&) {
                EXPECT_THAT(store.names(), IsEmpty());
                throw;
              }
              EXPECT_EQ(load(store, "a"), (State{{"x", data}}));
            }),
            20);
  save_buffer("a", source);
  const Layout layout = flat_tensor("x", as_const(source)).tensor.layout;
  EXPECT_GT(errors_in([&](int nth) {
              gpu_->write(target, Bytes(data.size()));
              emulation::fail_call(nth);
              store_.load_into("a", {{{{"x"}, {layout, target}}}});
              const bool has_failed = emulation::fail_call(0);
              EXPECT_TRUE(gpu_->download(target) == data);
              if (!has_failed) emulation::fail_call(1);  // Tells the sweep that it is at the end.
            }),
            10);
}

/// Nothing reaches the backend's files, or leaves the device for the background, until it opens.
class EmulatedAsync : public Emulated {
 protected:
  EmulatedAsync() {
    backend_->set_hook([&](const std::string& operation, const std::string& name) {
      if (std::this_thread::get_id() != caller_) async_.pass();
      if (operation == "publish" && name.starts_with("packs/") && fail_next_pack_.exchange(false))
        throw IoError(EIO, "injected");
    });
  }
  ~EmulatedAsync() override {
    async_.open();
    finish_pending_saves();
  }

  PendingSave start(const std::string& name, const MutableBuffer& buffer, std::uint64_t budget) {
    return Store(backend_, {.threads = 1, .device_budget = budget})
        .save_async(name, {{flat_tensor("x", as_const(buffer))}});
  }

  Gate async_;
  std::thread::id caller_ = std::this_thread::get_id();
  std::atomic<bool> fail_next_pack_ = false;
  std::shared_ptr<MemoryBackend> backend_ = std::make_shared<MemoryBackend>();
};

TEST_F(EmulatedAsync, OnlyNewChunksAreStagedAndNoCopyIsWaitedFor) {
  Bytes data = random_bytes(8 * kChunkSize, 1);
  const MutableBuffer buffer = gpu_->upload(data);
  run_self_tests();
  const std::uint64_t before = emulation::live_device_bytes();
  emulation::take_counters();
  start("1", buffer, 64 * kMiB);
  // Each new chunk has a second hash, a checksum and a size.
  EXPECT_EQ(emulation::take_counters().bytes_to_host, 8 * (2 * sizeof(Address) + 8 + 4));

  data[5 * kChunkSize] ^= std::byte{1};
  gpu_->write(buffer, data);
  emulation::take_counters();
  const PendingSave second = start("2", buffer, 64 * kMiB);
  EXPECT_LT(emulation::take_counters().peak_device_bytes, 8 * kChunkSize);
  EXPECT_EQ(emulation::live_device_bytes(), before);

  async_.open();
  EXPECT_EQ(second.get().new_bytes, kChunkSize);
  EXPECT_EQ(second.get().downloaded_bytes, kChunkSize);
  const emulation::Counters counters = emulation::take_counters();
  EXPECT_EQ(counters.bytes_to_host, kChunkSize);
  EXPECT_EQ(counters.device_wide_waits, 0);
  EXPECT_EQ(emulation::live_device_bytes(), before);
  EXPECT_EQ(load(Store(backend_), "2"), (State{{"x", data}}));
}

TEST_F(EmulatedAsync, WhatExceedsTheDeviceBudgetGoesToTheHost) {
  const Bytes data = random_bytes(16 * kChunkSize, 1);
  const MutableBuffer buffer = gpu_->upload(data);
  emulation::take_counters();
  start("a", buffer, 3 * kChunkSize);
  EXPECT_LT(emulation::take_counters().peak_device_bytes, 3 * kChunkSize + 20'000);
  gpu_->write(buffer, Bytes(data.size()));
  async_.open();
  EXPECT_EQ(load(Store(backend_), "a"), (State{{"x", data}}));
}

TEST_F(EmulatedAsync, ASaveThatCountedOnAFailedOneFailsToo) {
  const Bytes data = random_bytes(2 * kChunkSize, 1);
  const MutableBuffer buffer = gpu_->upload(data);
  fail_next_pack_ = true;
  const PendingSave first = start("1", buffer, 0);
  const PendingSave second = start("2", buffer, 0);
  async_.open();
  EXPECT_ERROR(first.get(), IoError, "injected");
  EXPECT_ERROR(second.get(), ConflictError, "an earlier save failed");
  start("3", buffer, 0).get();
  EXPECT_THAT(Store(backend_).names(), ElementsAre("3"));
  EXPECT_EQ(load(Store(backend_), "3"), (State{{"x", data}}));
}

TEST_F(EmulatedAsync, AFailureOfAnyCudaCallLeaksNothingAndCommitsNothingWrong) {
  async_.open();
  const MutableBuffer buffer = gpu_->allocate(2 * kChunkSize + 1);
  const std::uint64_t before = emulation::live_device_bytes();
  for (const std::uint64_t budget : {kChunkSize, 64 * kMiB}) {
    for (int nth = 1;; nth += kSweepStep) {
      const Bytes data = random_bytes(buffer.size, budget + nth);
      gpu_->write(buffer, data);
      emulation::fail_call(nth);
      bool failed = false;
      try {
        start("a", buffer, budget).get();
      } catch (const DeviceError&) {
        failed = true;
      }
      const bool was_injected = emulation::fail_call(0);
      EXPECT_EQ(emulation::live_device_bytes(), before);
      if (!failed) {  // It can do without some memory.
        EXPECT_EQ(load(Store(backend_), "a"), (State{{"x", data}}));
      }
      if (!was_injected) {
        EXPECT_TRUE(!failed && nth > 20);
        break;
      }
    }
  }
}

TEST_F(Emulated, UsingOneDeviceCreatesNoContextOnAnother) {
  Gpu second(1);
  const MutableBuffer buffer = second.upload(random_bytes(5000, 1));
  emulation::drop_context(0);
  save_buffer("a", buffer);
  EXPECT_FALSE(emulation::drop_context(0));
}

TEST_F(Emulated, AThreadThatChoseNoDeviceIsLeftWithNone) {
  Gpu second(1);
  const MutableBuffer buffer = second.upload(random_bytes(5000, 1));
  emulation::drop_context(0);
  std::thread([&] {
    save_buffer("a", buffer);
    EXPECT_EQ(emulation::bound_device(), -1);
  }).join();
  EXPECT_FALSE(emulation::drop_context(0));
}

TEST_F(Emulated, AGpuWithoutMemoryPoolsWorksAndLeaksNothing) {
  emulation::support_memory_pools(false);
  const Bytes data = random_bytes(3 * kChunkSize, 1);
  const MutableBuffer buffer = gpu_->upload(data);
  const std::uint64_t before = emulation::live_device_bytes();
  save_buffer("a", buffer);
  EXPECT_EQ(emulation::live_device_bytes(), before);
  EXPECT_TRUE(gpu_->download(store_.load("a", {.device = gpu_->device()}).at(0).tensor.storage) ==
              data);
}

TEST_F(Emulated, AStreamOfAnotherDeviceIsNamedAsTheCause) {
  Gpu second(1);
  MutableBuffer buffer = gpu_->upload(Bytes(8));
  buffer.stream = {second.stream()};
  EXPECT_ERROR(save_buffer("a", buffer), DeviceError, "belongs to its device");
}

TEST_F(Emulated, AnotherThreadsAllocationBreaksACapture) {
  EXPECT_FALSE(capture_survives(gpu_->stream(), [] {
    std::thread([] {
      void* memory = nullptr;
      EXPECT_NE(cudaHostAlloc(&memory, 1, 0), cudaSuccess);
    }).join();
  }));
}

TEST_F(Emulated, WorkRunsOnlyWhenSomebodyWaits) {
  bool ran = false;
  must(emulation::enqueue(gpu_->stream(), [&] { ran = true; }));
  must(cudaStreamSynchronize(nullptr));
  EXPECT_FALSE(ran);
  must(cudaStreamSynchronize(gpu_->stream()));
  EXPECT_TRUE(ran);
}

using EmulatedDeathTest = Emulated;

void run_kernel(void (*kernel)(int*), int* argument) {
  const cudaLaunchConfig_t config{dim3(1), dim3(2), nullptr};
  must(cudaLaunchKernelEx(&config, kernel, argument));
  must(cudaStreamSynchronize(nullptr));
}

TEST_F(EmulatedDeathTest, AForkedChildIsToldWhyItHasNoGpu) {
  const ConstBuffer buffer = as_const(gpu_->upload(Bytes(8)));
  const auto child = [&] {
    try {
      hash_chunks({&buffer, 1});
    } catch (const DeviceError& error) {
      std::fputs(error.what(), stderr);
    }
    std::_Exit(0);
  };
  EXPECT_EXIT(child(), testing::ExitedWithCode(0), "fork");
}

TEST(StandInDeathTest, MistakesAreCaught) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A forked child could not use a device.
  Gpu gpu;
  auto* memory = static_cast<int*>(gpu.upload(Bytes(8)).data);
  EXPECT_DEATH(*static_cast<volatile int*>(memory) = 1, "");
  const auto divergent = [](int* /*out*/) {
    if (threadIdx.x == 0) __syncthreads();
  };
  EXPECT_DEATH(run_kernel(divergent, memory), "barrier");
#ifdef __SANITIZE_ADDRESS__
  EXPECT_DEATH(run_kernel([](int* out) { out[threadIdx.x + 1] = 1; }, memory), "AddressSanitizer");
#endif
#ifdef __SANITIZE_THREAD__
  const auto no_barrier = [](int* out) {
    __shared__ int values[2];
    values[threadIdx.x] = 1;
    out[threadIdx.x] = values[1 - threadIdx.x];
  };
  EXPECT_DEATH((run_kernel(no_barrier, memory), std::exit(0)), "data race");
#endif
}

}  // namespace
}  // namespace tensorcas::test
