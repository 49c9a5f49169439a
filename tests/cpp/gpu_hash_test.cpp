#include "tensorcas/hash.h"
#include "tests/cpp/support/b3sum.h"
#include "tests/cpp/support/gpu.h"

namespace tensorcas::test {
namespace {

using GpuHash = GpuTest;

TEST_F(GpuHash, EqualsB3sumOnBoundaryLengthsAtAnyAlignment) {
  const Bytes data = random_bytes(kChunkSize, 1);
  std::vector<ByteSpan> inputs;
  for (const std::size_t length : boundary_lengths()) {
    if (length > 0 && length <= kChunkSize) inputs.push_back(ByteSpan(data).first(length));
  }
  const std::vector<Address> expected = b3sum(inputs, root_);
  for (const std::size_t skew : {0, 1, 4, 6, 8, 11, 12, 15}) {
    std::vector<ConstBuffer> buffers;
    buffers.reserve(inputs.size());
    for (const ByteSpan input : inputs) buffers.push_back(as_const(gpu_->upload(input, skew)));
    EXPECT_EQ(hash_chunks(buffers), expected) << "skew " << skew;
  }
}

TEST_F(GpuHash, StoragesHaveTheAddressesThatTheyHaveOnTheHost) {
  const Bytes data = random_bytes(kMiB, 1);
  const MutableBuffer copy = gpu_->upload(data);
  std::vector<ConstBuffer> on_host;
  std::vector<ConstBuffer> mixed;
  for (const std::size_t length : boundary_lengths()) {
    for (const std::size_t size : {length, std::size_t{0}}) {
      on_host.push_back({&data[length % 5], size});
      mixed.push_back(length % 7 == 1 ? on_host.back() : as_const(part_of(copy, length % 5, size)));
    }
  }
  EXPECT_EQ(hash_storages(mixed), hash_storages(on_host));

  const Layout layout{{"int16", 2}, {100, 50}, {50, 1}, 6};
  EXPECT_EQ(digest({layout, as_const(copy)}), digest({layout, {data.data(), data.size()}}));
  EXPECT_ERROR(digest({{{}, {2}, {2}}, as_const(copy)}), InvalidArgumentError, "contiguous");
}

TEST_F(GpuHash, TakesAHundredThousandStorages) {
  const std::size_t count = kSanitized ? 500 : 100'000;
  const Bytes data = random_bytes(count + 2000, 1);
  const MutableBuffer copy = gpu_->upload(data);
  std::vector<ConstBuffer> on_host;
  std::vector<ConstBuffer> on_gpu;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t size = i % 100 == 0 ? 2000 : i % 90;
    on_host.push_back({&data[i], size});
    on_gpu.push_back(as_const(part_of(copy, i, size)));
  }
  EXPECT_TRUE(hash_storages(on_gpu) == hash_storages(on_host));
}

TEST_F(GpuHash, ComesAfterWorkAlreadyOnTheStream) {
  const MutableBuffer buffer = gpu_->upload(random_bytes(5000, 1));
  gpu_->fill_later(buffer, std::byte{7});
  EXPECT_THAT(hash_chunks({{as_const(buffer)}}), ElementsAre(blake3(Bytes(5000, std::byte{7}))));
}

TEST_F(GpuHash, PendingDigestsComeBetweenEarlierAndLaterWork) {
  const Bytes sevens(kChunkSize + 5000, std::byte{7});
  const Layout layout = Layout::contiguous({}, {std::ssize(sevens)});
  const ConstTensor on_host{layout, {sevens.data(), sevens.size()}};
  const MutableBuffer buffer = gpu_->upload(random_bytes(sevens.size(), 1));
  const ConstTensor empty{Layout::contiguous({}, {0}), as_const(buffer)};
  gpu_->fill_later(buffer, std::byte{7});
  PendingDigests pending({{{layout, as_const(buffer)}, empty, on_host}});
  gpu_->fill_later(buffer, std::byte{8});
  EXPECT_EQ(gpu_->download(buffer), Bytes(sevens.size(), std::byte{8}));
  EXPECT_THAT(pending.get(), ElementsAre(digest(on_host), digest(empty), digest(on_host)));
}

TEST_F(GpuHash, PendingDigestsFallBackOnCopiesIfTheGpuIsFull) {
  const Bytes data = random_bytes(5000, 1);
  const Layout layout = Layout::contiguous({}, {5000});
  const ConstTensor tensor{layout, as_const(gpu_->upload(data))};
  const Hooks full{.allocate = [](auto... /*request*/) { return std::shared_ptr<void>(); }};
  EXPECT_THAT(PendingDigests({&tensor, 1}, 1, full).get(),
              ElementsAre(digest({layout, {data.data(), data.size()}})));
}

TEST_F(GpuHash, WorksOnTheDefaultStream) {
  const Bytes data = random_bytes(5000, 1);
  ConstBuffer buffer = as_const(gpu_->upload(data));
  buffer.stream = {};
  EXPECT_THAT(hash_chunks({&buffer, 1}), ElementsAre(blake3(data)));
}

TEST_F(GpuHash, RefusesAStreamThatIsCapturingAndAnAbsentDevice) {
  ConstBuffer buffer = as_const(gpu_->upload(Bytes(8)));
  EXPECT_TRUE(capture_survives(gpu_->stream(), [&] {
    EXPECT_ERROR(hash_chunks({&buffer, 1}), InvalidArgumentError, "capturing");
  }));

  buffer.device = Device::cuda(99);
  EXPECT_ERROR(hash_chunks({&buffer, 1}), DeviceError, "cuda:99");
}

TEST_F(GpuHash, RefusesTheDefaultStreamWhileOneThatItWaitsForIsCapturing) {
  Gpu blocking(0, cudaStreamDefault);
  ConstBuffer buffer = as_const(gpu_->upload(Bytes(8)));
  buffer.stream = {};
  EXPECT_TRUE(capture_survives(blocking.stream(), [&] {
    EXPECT_ERROR(hash_chunks({&buffer, 1}), InvalidArgumentError, "capturing");
  }));
}

TEST_F(GpuHash, IgnoresAnErrorThatTheCallerHasHandled) {
  const Bytes data = random_bytes(5000, 1);
  const ConstBuffer buffer = as_const(gpu_->upload(data));
  const auto ask_too_much = [] {
    void* memory = nullptr;
    EXPECT_EQ(cudaMalloc(&memory, std::size_t{1} << 50), cudaErrorMemoryAllocation);
  };
  ask_too_much();
  EXPECT_THAT(hash_chunks({&buffer, 1}), ElementsAre(blake3(data)));

  const Hooks retrying{.allocate = [&](std::uint64_t bytes, Device /*device*/, Stream /*stream*/) {
    ask_too_much();
    return std::shared_ptr<void>(gpu_->allocate(bytes).data, [](void* /*memory*/) {});
  }};
  EXPECT_THAT(hash_chunks({&buffer, 1}, 1, retrying), ElementsAre(blake3(data)));
}

}  // namespace
}  // namespace tensorcas::test
