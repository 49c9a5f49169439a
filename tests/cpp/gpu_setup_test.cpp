// A GPU's first use: what is loaded, pinned and tested then, and what follows if the test fails.

#include <fstream>
#include <thread>

#include "store/device/available_memory.h"
#include "store/device/gpu.h"
#include "tensorcas/gpu.h"
#include "tensorcas/hash.h"
#include "tests/cpp/support/gate.h"
#include "tests/cpp/support/gpu.h"
#include "tests/cpp/support/memory_backend.h"
#include "tests/emulation/emulation.h"

namespace tensorcas::test {
namespace {

using emulation::Card;
using FirstUse = FolderTest;

TEST_F(FirstUse, AGpuThatFailsItsTestIsServedByCopies) {
  const State state = {{"x", random_bytes(5 * kChunkSize + 9, 1)}, {"y", random_bytes(77, 2)}};
  for (const auto& [card, reason] :
       {std::pair(Card::kWithoutCode, "no code"), std::pair(Card::kFaulty, "wrong answer")}) {
    Gpu gpu(emulation::add_device(card));
    const MutableBuffer x = gpu.upload(state.at("x"), 3);
    const std::vector tensors{flat_tensor("x", as_const(x)),
                              flat_tensor("y", as_const(gpu.upload(state.at("y"))))};
    const Store store(root_ / reason, {.host_budget = 4 * kChunkSize});
    EXPECT_EQ(store.save_async("a", tensors).get().downloaded_bytes, x.size + 77);
    EXPECT_THAT(why_no_kernels(gpu.device()), HasSubstr(reason));
    EXPECT_EQ(load(store, "a"), state);

    emulation::take_counters();
    gpu.fill_later(x, std::byte{7});
    store.save("b", tensors);
    EXPECT_EQ(load(store, "b").at("x"), Bytes(x.size, std::byte{7}));
    gpu.fill_later(x, std::byte{8});
    store.load_into("a", {{{{"x"}, {tensors[0].tensor.layout, x}}}});
    EXPECT_TRUE(gpu.download(x) == state.at("x"));
    EXPECT_EQ(digest(tensors[0].tensor), digest(tensors_of(state)[0].tensor));
    EXPECT_EQ(emulation::take_counters().launches, 0);
  }
}

TEST_F(FirstUse, APassingFailureIsNotHeldAgainstAGpu) {
  const Gpu gpu(emulation::add_device(Card::kSound));
  for (int nth = 1;; ++nth) {
    emulation::fail_call(nth);
    try {
      const std::string reason = why_no_kernels(gpu.device());
      if (!emulation::fail_call(0)) {
        EXPECT_TRUE(reason.empty() && nth > 10) << reason;
        break;
      }
      EXPECT_THAT(reason, HasSubstr("too little free memory"));
    } catch (const DeviceError&) {
    }
  }
}

TEST_F(FirstUse, OpeningAStoreLoadsTheKernelsWhereThereIsAContext) {
  Gpu used(emulation::add_device(Card::kSound));
  const int unused = emulation::add_device(Card::kSound);
  const MutableBuffer buffer = used.upload(random_bytes(5000, 1));
  const Store store(folder_);
  EXPECT_FALSE(emulation::drop_context(unused));
  emulation::take_counters();
  store.save("a", {{flat_tensor("x", as_const(buffer))}});
  const emulation::Counters counters = emulation::take_counters();
  EXPECT_GT(counters.launches, 0);
  EXPECT_EQ(counters.kernel_loads, 0);
}

TEST_F(FirstUse, ASaveLeavesASixteenthOfAGpuToOthers) {
  Gpu gpu(emulation::add_device(Card::kSound));
  const MutableBuffer buffer = gpu.upload(random_bytes(16 * kChunkSize, 1));
  std::size_t free = 0;
  std::size_t total = 0;
  must(cudaMemGetInfo(&free, &total));
  gpu.allocate(free - total / 16 - 6 * kChunkSize);
  const Store store(folder_, {.host_budget = 4 * kChunkSize, .device_budget = 64 * kMiB});
  why_no_kernels(gpu.device());
  emulation::take_counters();
  store.save_async("a", {{flat_tensor("x", as_const(buffer))}}).get();
  EXPECT_THAT(emulation::take_counters().peak_device_bytes,
              testing::AllOf(testing::Gt(3 * kChunkSize), testing::Lt(7 * kChunkSize)));
  EXPECT_EQ(load(store, "a"), (State{{"x", gpu.download(buffer)}}));
}

TEST_F(FirstUse, ASaveCanBorrowWhatTheAllocatorHasCachedSinceTheLast) {
  Gpu gpu(emulation::add_device(Card::kSound));
  const MutableBuffer buffer = gpu.allocate(16 * kChunkSize);
  std::size_t free = 0;
  std::size_t total = 0;
  must(cudaMemGetInfo(&free, &total));
  gpu.allocate(free - total / 16 - 6 * kChunkSize);
  std::vector<std::shared_ptr<void>> cached;
  std::uint64_t borrowed = 0;
  const Hooks hooks{.allocate = [&](std::uint64_t bytes, Device device, Stream stream) {
    if (stream.handle == gpu.stream()) return allocate_on_gpu(bytes, device);
    borrowed += bytes;
    return cached.emplace_back(allocate_on_gpu(bytes, device));
  }};
  const Store store(folder_, {.host_budget = 4 * kChunkSize, .device_budget = 64 * kMiB});
  for (const int seed : {1, 2}) {
    gpu.write(buffer, random_bytes(buffer.size, seed));
    store.save_async("a", {{flat_tensor("x", as_const(buffer))}}, {.hooks = hooks}).get();
    EXPECT_GT(std::exchange(borrowed, 0), 3 * kChunkSize) << "save " << seed;
  }
}

TEST_F(FirstUse, ASavePinsOnceAndTheDefaultBudgetStillCountsThatMemory) {
  const auto budget_with = [&](std::uint64_t available) {
    fs::create_directories(root_ / "proc");
    std::ofstream(root_ / "proc/meminfo") << "MemAvailable: " << (available >> 10) << " kB\n";
    return default_host_budget(0, root_);
  };
  Gate disk;
  const auto backend = std::make_shared<MemoryBackend>();
  backend->set_hook([&, caller = std::this_thread::get_id()](const auto&... /*call*/) {
    if (std::this_thread::get_id() != caller) disk.pass();
  });
  // No other test has batches of this size, and leaves them in the pool.
  const Store store(backend, {.threads = 1, .device_budget = 16 * kChunkSize});
  Gpu gpu;
  const MutableBuffer buffer = gpu.upload(random_bytes(50 * kChunkSize, 1));
  const std::uint64_t before = budget_with(1024 * kMiB);

  emulation::take_counters();
  const PendingSave pending = store.save_async("a", {{flat_tensor("x", as_const(buffer))}});
  disk.open();
  pending.get();
  const emulation::Counters counters = emulation::take_counters();
  EXPECT_EQ(counters.pin_calls, 1);
  EXPECT_GT(counters.pinned_bytes, buffer.size);
  EXPECT_EQ(budget_with(1024 * kMiB - counters.pinned_bytes), before);

  store.save_async("b", {{flat_tensor("x", as_const(buffer))}}, {.verify = true}).get();
  EXPECT_EQ(emulation::take_counters().pin_calls, 0);
}

}  // namespace
}  // namespace tensorcas::test
