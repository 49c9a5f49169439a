// load_into and followers, with half of the target on a GPU and half on the host.

#include <cstring>
#include <random>

#include "tensorcas/follow.h"
#include "tests/cpp/support/bucket.h"
#include "tests/cpp/support/gpu.h"

namespace tensorcas::test {
namespace {

class GpuFollow : public GpuTest {
 protected:
  static constexpr std::size_t kSize = 2 * kChunkSize + 1002;

  void SetUp() override {
    GpuTest::SetUp();
    if (!gpu_) return;
    on_gpu_ = gpu_->upload(Bytes(kSize), 6);
    const Layout layout = tensors_of(state_).front().tensor.layout;
    targets_ = {{{"weights-a"}, {layout, on_gpu_}},
                {{"weights-b"}, {layout, {on_host_.data(), kSize}}}};
  }

  /// Moves about 1% of the elements by one step, and returns the bytes that saving it stored.
  std::uint64_t take_step(const Store& store) {
    std::mt19937 generator(++step_);
    for (auto& [key, bytes] : state_) {
      for (std::size_t i = 0; i < kSize / 200; ++i)
        bytes[generator() % (kSize / 2) * 2] ^= std::byte{1};
    }
    return save(store, name(), state_).stored_bytes;
  }

  std::string name() const { return "run/" + std::to_string(step_); }
  State held() { return {{"weights-a", gpu_->download(on_gpu_)}, {"weights-b", on_host_}}; }

  State state_ = {{"weights-a", random_weights(kSize / 2, 2, 1)},
                  {"weights-b", random_weights(kSize / 2, 2, 2)}};
  int step_ = 0;
  MutableBuffer on_gpu_;
  Bytes on_host_ = Bytes(kSize);
  std::vector<TensorToFill> targets_;
};

TEST_F(GpuFollow, LoadIntoReadsAllThenNothingThenTheDelta) {
  const Store store(folder_);
  take_step(store);
  EXPECT_GT(store.load_into(name(), targets_), kSize);
  EXPECT_LT(store.load_into(name(), targets_), 2000);
  const std::uint64_t stored = take_step(store);
  EXPECT_LT(store.load_into(name(), targets_), stored);
  EXPECT_LT(stored, kSize / 8);
  EXPECT_EQ(held(), state_);
}

TEST_F(GpuFollow, TiedTensorsArePatchedOnce) {
  const Store store(folder_);
  take_step(store);
  store.load_into(name(), targets_);
  const std::uint64_t stored = take_step(store);
  const std::vector tied = {targets_[0], targets_[1], targets_[0], targets_[1]};
  EXPECT_LT(store.load_into(name(), tied), stored);
  EXPECT_EQ(held(), state_);
}

TEST_F(GpuFollow, AFetchWritesNothingAndItsPatchNeedsNoStore) {
  const auto bucket = std::make_shared<Bucket>();
  const Store store(object_backend(bucket, {}));
  Follower follower = store.follow("run/");
  EXPECT_FALSE(follower.fetch(targets_, std::chrono::seconds(0)));
  for (int round = 0; round < 2; ++round) {
    const State before = held();
    take_step(store);
    std::optional<Patch> patch = follower.fetch(targets_);
    ASSERT_TRUE(patch);
    EXPECT_EQ(follower.checkpoint(), name());
    EXPECT_EQ(held(), before);
    const int requests = bucket->requests;
    EXPECT_TRUE(patch->fits());
    patch->apply();
    follower.accept();
    EXPECT_EQ(bucket->requests, requests);
    EXPECT_EQ(held(), state_);
  }
}

TEST_F(GpuFollow, APatchNoticesAChangeAndTheNextFetchMakesUpForIt) {
  for (const bool is_on_gpu : {false, true}) {
    const Store store(root_ / (is_on_gpu ? "gpu" : "host"));
    Follower follower = store.follow("run/");
    const auto update = [&] {
      follower.fetch(targets_).value().apply();
      follower.accept();
      EXPECT_EQ(held(), state_);
    };
    take_step(store);
    update();
    take_step(store);
    const Patch patch = follower.fetch(targets_).value();
    const Bytes wrong(2, std::byte{0x55});
    if (is_on_gpu) gpu_->write(part_of(on_gpu_, kChunkSize, wrong.size()), wrong);
    if (!is_on_gpu) std::ranges::copy(wrong, &on_host_[kChunkSize]);
    EXPECT_FALSE(patch.fits());
    update();
  }
}

TEST_F(GpuFollow, AnIdleFollowerMakesOneRequestForEachPoll) {
  const auto bucket = std::make_shared<Bucket>();
  const Store store(object_backend(bucket, {}));
  take_step(store);
  int polls = 0;
  Follower follower =
      store.follow("run/", {std::chrono::milliseconds(1), [&] { return polls == 40; }});
  follower.fetch(targets_).value().apply();
  follower.accept();
  const int before = bucket->requests;
  const Hooks counting{.progress = [&](std::uint64_t, std::uint64_t) { ++polls; }};  // After each.
  EXPECT_FALSE(follower.fetch(targets_, std::nullopt, counting));
  EXPECT_EQ(bucket->requests - before, polls);
}

}  // namespace
}  // namespace tensorcas::test
