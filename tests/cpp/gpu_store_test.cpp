#include <thread>

#include "tensorcas/hash.h"
#include "tests/cpp/support/gate.h"
#include "tests/cpp/support/gpu.h"
#include "tests/cpp/support/memory_backend.h"

namespace tensorcas::test {
namespace {

class GpuStore : public GpuTest {
 protected:
  /// Every third tensor stays on the host, and the others start at odd places.
  std::vector<TensorToSave> spread(const State& state) {
    std::vector<TensorToSave> tensors = tensors_of(state);
    std::size_t i = 0;
    for (const auto& [key, bytes] : state) {
      if (i % 3 != 2) tensors[i].tensor.storage = as_const(gpu_->upload(bytes, i % 17));
      ++i;
    }
    return tensors;
  }

  static State boundary_state() {
    State state = sample_state(1);
    for (const std::size_t length : boundary_lengths()) {
      if (!kSanitized || length < 5000)
        state[std::to_string(length)] = random_bytes(length, length);
    }
    return state;
  }
};

TEST_F(GpuStore, MixedDevicesSaveWhatTheHostWould) {
  const State state = boundary_state();
  for (const std::uint64_t budget : {0, 1}) {
    const Store store(root_ / std::to_string(budget), {.device_budget = budget});
    store.save("gpu", spread(state));
    EXPECT_EQ(load(store, "gpu"), state);
    EXPECT_EQ(store.info("gpu").entries.at(1).device, "cuda:0");
    EXPECT_EQ(save(store, "host", state).new_bytes, 0);
  }
}

TEST_F(GpuStore, ColumnsAreStagedFromTheGpuAndReadBackAsRows) {
  const Store store(folder_);
  const Bytes left = random_bytes(std::size_t{300} * 7, 1);
  const Bytes right = random_bytes(std::size_t{300} * 5, 2);
  // Of equal chunks only the first is staged, and here that one is not kept.
  const std::vector<ShardToSave> shards = {
      {{"replica"}, {}, {300, 7}, {{0, 0}, {300, 7}}, as_const(gpu_->upload(left))},
      {{"x"}, {}, {300, 12}, {{0, 0}, {300, 7}}, as_const(gpu_->upload(left))},
      {{"x"}, {}, {300, 12}, {{0, 7}, {300, 5}}, as_const(gpu_->upload(right))},
      {{"other"}, {}, {99}, {{0}, {99}}, as_const(gpu_->upload(random_bytes(99, 3)))}};
  Part part = store.stage_part("a", shards);
  part.keep_only({{1, 2}});
  EXPECT_EQ(store.join("a", {{part.receipt()}}).new_bytes, left.size() + right.size());

  const auto [layout, storage] = store.info("a").tensors.at(0);
  const MutableBuffer row = gpu_->allocate(4);
  store.reader().read_boxes({{{storage, layout, {{2, 5}, {1, 4}}, row}}});
  EXPECT_EQ(gpu_->download(row), (Bytes{left[19], left[20], right[10], right[11]}));
}

TEST_F(GpuStore, LoadsOntoTheGpu) {
  const State state = boundary_state();
  save(Store(folder_), "a", state);
  for (const std::uint64_t budget : {0, 1}) {
    State loaded;
    const Store store(folder_, {.device_budget = budget});
    for (const LoadedTensor& each :
         store.load("a", {.device = gpu_->device(), .stream = {gpu_->stream()}})) {
      loaded[to_string(each.key)] = gpu_->download(each.tensor.storage);
    }
    EXPECT_EQ(loaded, state);
  }
}

TEST_F(GpuStore, LoadsIntoAnyAlignmentAndNoFurther) {
  const State state = boundary_state();
  const Store store(folder_, {.device_budget = kMiB});
  save(store, "a", state);

  constexpr std::byte kFence{0xEE};
  Bytes expected;
  std::vector<std::size_t> offsets;
  for (const auto& [key, bytes] : state) {
    expected.resize(expected.size() + 1 + offsets.size() % 16, kFence);
    offsets.push_back(expected.size());
    expected.insert(expected.end(), bytes.begin(), bytes.end());
  }
  expected.push_back(kFence);
  const MutableBuffer all = gpu_->allocate(expected.size());
  std::vector<TensorToFill> targets;
  for (const TensorToSave& saved : tensors_of(state)) {
    const Layout& layout = saved.tensor.layout;
    targets.push_back(
        {saved.key, {layout, part_of(all, offsets[targets.size()], layout.extent())}});
  }
  gpu_->fill_later(all, kFence);
  store.load_into("a", targets);
  EXPECT_TRUE(gpu_->download(all) == expected);
}

TEST_F(GpuStore, SavesWhatTheStreamWillHaveWritten) {
  const MutableBuffer buffer = gpu_->upload(random_bytes(3 * kChunkSize + 9, 1));
  gpu_->fill_later(buffer, std::byte{7});
  const Store store(folder_);
  EXPECT_EQ(store.save("a", {{flat_tensor("x", as_const(buffer))}}).new_bytes, kChunkSize + 9);
  EXPECT_EQ(load(store, "a"), (State{{"x", Bytes(buffer.size, std::byte{7})}}));
}

TEST_F(GpuStore, AnAsynchronousSaveLiesBetweenItsNeighboursOnTheStream) {
  const Bytes noise = random_bytes(5 * kChunkSize + 9, 1);
  for (const std::uint64_t budget : {0UL, 1UL, 3 * kChunkSize, 64 * kMiB}) {
    const Store store(root_ / std::to_string(budget), {.device_budget = budget});
    State expected = {{"x", noise}, {"y", random_bytes(999, 2)}};
    std::fill_n(expected["x"].begin(), 100, std::byte{7});
    {
      Gpu brief;  // Its stream and memory go before the save is done.
      const MutableBuffer buffer = brief.upload(noise, 3);
      brief.fill_later(part_of(buffer, 0, 100), std::byte{7});
      store.save_async("a", {{flat_tensor("x", as_const(buffer)), tensors_of(expected).back()}});
      brief.write(buffer, Bytes(noise.size()));
    }
    EXPECT_EQ(load(store, "a"), expected);
  }
}

TEST_F(GpuStore, AsynchronousSavesOfMixedDevicesBecomeDeltas) {
  const Store store(folder_, {.host_budget = 1});
  State state = sample_state(1);
  state["weights on the GPU"] = random_weights(150'000, 2, 2);
  store.save_async("1", spread(state));
  state = drifted(state, 1);
  const SaveResult result = store.save_async("2", spread(state)).get();
  EXPECT_EQ(result.new_bytes, 600'000);
  EXPECT_LT(result.stored_bytes, 150'000);
  EXPECT_EQ(load(store, "2"), state);
}

TEST_F(GpuStore, ASaveThatVerifiesFetchesWhatIsDamaged) {
  const State state = {{"x", random_bytes(5000, 1)}};
  for (const bool waits : {false, true}) {
    const fs::path folder = root_ / std::to_string(waits);
    const Store store(folder);
    save(store, "a", state);
    const auto backend = local_backend(folder);
    ruin_byte(*backend, pack_files(*backend).at(0), 100);

    const SaveOptions options{.verify = true};
    const SaveResult result = waits ? store.save("b", spread(state), options)
                                    : store.save_async("b", spread(state), options).get();
    EXPECT_EQ(result.new_bytes, 5000);
    EXPECT_EQ(load(store, "a"), state);
  }
}

TEST_F(GpuStore, AnAsynchronousSaveDoesWithoutDeviceMemoryThatItCannotGet) {
  std::uint64_t free = 16 * kChunkSize + 20'000;  // One launch parks 16 batches.
  const Hooks tight{.allocate = [&](std::uint64_t bytes, Device /*device*/, Stream /*stream*/) {
    if (bytes > free) return std::shared_ptr<void>();
    free -= bytes;
    return std::shared_ptr<void>(gpu_->allocate(bytes).data, [](void* /*memory*/) {});
  }};
  const State state = {{"x", random_bytes(17 * kChunkSize, 1)}};
  const Store store(folder_, {.host_budget = 4 * kChunkSize, .device_budget = 64 * kMiB});
  store.save_async("a", spread(state), {.hooks = tight});
  EXPECT_EQ(load(store, "a"), state);
}

TEST_F(GpuStore, StreamsOfOneDeviceTakeTurnsWithItsBudget) {
  Gpu other;
  const State state = {{"a", random_bytes(2 * kChunkSize, 1)}, {"b", random_bytes(kChunkSize, 2)}};
  const Store store(folder_, {.device_budget = kChunkSize});
  store.save_async("a", {{flat_tensor("a", as_const(gpu_->upload(state.at("a")))),
                          flat_tensor("b", as_const(other.upload(state.at("b"))))}});
  EXPECT_EQ(load(store, "a"), state);
}

TEST_F(GpuStore, MovesMoreTinyTensorsThanFitABatch) {
  if (kSanitized) GTEST_SKIP() << "too slow under a sanitizer";
  constexpr std::size_t kCount = 20'000;
  const Bytes data = random_bytes(9 * kCount, 1);
  const MutableBuffer source = gpu_->upload(data);
  const MutableBuffer target = gpu_->allocate(data.size());
  std::vector<TensorToSave> tensors;
  std::vector<TensorToFill> targets;
  for (std::size_t i = 0; i < kCount; ++i) {
    tensors.push_back(flat_tensor(std::to_string(i), as_const(part_of(source, 9 * i, 9))));
    targets.push_back({tensors[i].key, {tensors[i].tensor.layout, part_of(target, 9 * i, 9)}});
  }
  const Store store(folder_);
  store.save("a", tensors);
  store.load_into("a", targets);
  EXPECT_TRUE(gpu_->download(target) == data);
}

TEST_F(GpuStore, HandlesAStoragePastFourGiB) {
  if (kSanitized) GTEST_SKIP() << "too slow under a sanitizer";
  constexpr std::uint64_t kFourGiB = std::uint64_t{4} << 30;
  const Bytes tail = random_bytes(kChunkSize + 3, 1);
  const MutableBuffer buffer = gpu_->allocate(kFourGiB + tail.size());
  gpu_->fill_later(buffer, std::byte{0});
  gpu_->write(part_of(buffer, kFourGiB, tail.size()), tail);

  const Store store(folder_);
  const TensorToSave tensor = flat_tensor("x", as_const(buffer));
  EXPECT_EQ(store.save("a", {&tensor, 1}).new_bytes, kChunkSize + tail.size());
  const Address storage = store.info("a").tensors.at(0).storage;
  EXPECT_EQ(store.reader().node(storage).children.back(), blake3(ByteSpan(tail).last(3)));

  const MutableBuffer copy = gpu_->allocate(tail.size());
  store.reader().read({{{storage, kFourGiB, copy}}});
  EXPECT_TRUE(gpu_->download(copy) == tail);
}

TEST_F(GpuStore, TakesScratchFromTheCallersAllocatorOnTheCallersThread) {
  int live = 0;
  int total = 0;
  const auto caller = pthread_self();
  const Hooks hooks{.allocate = [&](std::uint64_t bytes, Device device, Stream stream) {
    EXPECT_EQ(pthread_self(), caller);
    EXPECT_EQ(device, gpu_->device());
    EXPECT_EQ(stream.handle, gpu_->stream());
    ++live;
    ++total;
    return std::shared_ptr<void>(gpu_->allocate(bytes).data, [&](void* /*memory*/) { --live; });
  }};
  const State state = sample_state(1);
  const Store store(folder_);
  store.save("a", spread(state), {.hooks = hooks});
  EXPECT_GT(total, 0);
  EXPECT_EQ(live, 0);
  EXPECT_EQ(load(store, "a"), state);
}

TEST_F(GpuStore, RefusesToSaveOrLoadInACaptureAndLeavesItWhole) {
  const MutableBuffer buffer = gpu_->upload(random_bytes(5000, 1));
  const TensorToSave tensor = flat_tensor("x", as_const(buffer));
  const TensorToFill target{tensor.key, {tensor.tensor.layout, buffer}};
  const Store store(folder_);
  store.save("a", {&tensor, 1});
  EXPECT_TRUE(capture_survives(gpu_->stream(), [&] {
    EXPECT_ERROR(store.save("b", {&tensor, 1}), InvalidArgumentError, "capturing");
    EXPECT_ERROR(store.save_async("b", {&tensor, 1}), InvalidArgumentError, "capturing");
    EXPECT_ERROR(store.load_into("a", {&target, 1}), InvalidArgumentError, "capturing");
  }));
  EXPECT_THAT(store.names(), ElementsAre("a"));
}

TEST_F(GpuStore, ASaveFinishesWhileItsStreamCapturesAGraph) {
  const Hooks stream_ordered{.allocate = [](std::uint64_t bytes, Device /*device*/, Stream stream) {
    void* memory = nullptr;
    must(cudaMallocAsync(&memory, bytes, static_cast<cudaStream_t>(stream.handle)));
    return std::shared_ptr<void>(
        memory, [](void* owned) { EXPECT_EQ(cudaFreeAsync(owned, nullptr), cudaSuccess); });
  }};
  const State state = {{"x", random_bytes(5 * kChunkSize, 1)}};
  for (const Hooks& hooks : {Hooks{}, stream_ordered}) {
    Gate background;
    const auto backend = std::make_shared<MemoryBackend>();
    backend->set_hook([&, caller = std::this_thread::get_id()](const auto&... /*call*/) {
      if (std::this_thread::get_id() != caller) background.pass();
    });
    const Store store(backend, {.threads = 1, .device_budget = 3 * kChunkSize});
    const PendingSave pending = store.save_async("a", spread(state), {.hooks = hooks});
    EXPECT_TRUE(capture_survives(gpu_->stream(), [&] {
      background.open();
      pending.get();
    }));
    EXPECT_EQ(load(store, "a"), state);
  }
}

TEST_F(GpuStore, AnAsynchronousSaveOutlivesAThreadAndItsDefaultStream) {
  const Bytes data = random_bytes(5 * kChunkSize, 1);
  ConstBuffer buffer = as_const(gpu_->upload(data));
  buffer.stream = {cudaStreamPerThread};
  const Store store(folder_, {.device_budget = 3 * kChunkSize});
  std::thread([&] { store.save_async("a", {{flat_tensor("x", buffer)}}); }).join();
  EXPECT_EQ(load(store, "a"), (State{{"x", data}}));
}

TEST_F(GpuStore, HooksMaySelectAnotherGpu) {
  if (cuda_device_count() < 2) GTEST_SKIP() << "it needs two GPUs";
  Gpu second(1);
  Hooks hooks;
  hooks.progress = [](std::uint64_t /*done*/, std::uint64_t /*total*/) { must(cudaSetDevice(0)); };
  hooks.allocate = [&](std::uint64_t bytes, Device /*device*/, Stream /*stream*/) {
    // Staging memory comes last. Progress is then due during the first batch.
    if (bytes >= kChunkSize) std::this_thread::sleep_for(std::chrono::milliseconds(110));
    void* memory = second.allocate(bytes).data;  // This selects device 0 too.
    return std::shared_ptr<void>(memory, [](void* /*memory*/) {});
  };
  const Store store(folder_, {.threads = 1, .host_budget = 1, .device_budget = kChunkSize});
  const MutableBuffer target = second.allocate(3 * kChunkSize);
  for (const bool waits : {false, true}) {
    const Bytes data = random_bytes(target.size, waits ? 1 : 2);
    const TensorToSave tensor = flat_tensor("x", as_const(second.upload(data)));
    if (waits) {
      store.save("a", {&tensor, 1}, {.hooks = hooks});
    } else {
      store.save_async("a", {&tensor, 1}, {.hooks = hooks}).get();
    }
    store.load_into("a", {{{tensor.key, {tensor.tensor.layout, target}}}}, hooks);
    EXPECT_TRUE(second.download(target) == data);
  }
}

TEST_F(GpuStore, SpansTwoGpusAndRestoresTheCurrentOne) {
  if (cuda_device_count() < 2) GTEST_SKIP() << "it needs two GPUs";
  Gpu second(1);
  const State state = {{"a", random_bytes(kChunkSize + 1, 1)}, {"b", random_bytes(5000, 2)}};
  const Store store(folder_);
  store.save("a", {{flat_tensor("a", as_const(gpu_->upload(state.at("a")))),
                    flat_tensor("b", as_const(second.upload(state.at("b"))))}});
  const auto loaded = store.load("a", {.device = second.device(), .stream = {second.stream()}});
  int current = -1;
  must(cudaGetDevice(&current));
  EXPECT_EQ(current, 0);
  EXPECT_EQ(load(store, "a"), state);
  EXPECT_TRUE(second.download(loaded.at(0).tensor.storage) == state.at("a"));
}

}  // namespace
}  // namespace tensorcas::test
