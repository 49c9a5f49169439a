// What crosses the bus when a tensor on a GPU is patched, as the stand-in counts it.

#include "tensorcas/follow.h"
#include "tests/cpp/support/gpu.h"
#include "tests/emulation/emulation.h"

namespace tensorcas::test {
namespace {

using PatchingOnGpus = GpuTest;

TEST_F(PatchingOnGpus, MovesOnlyTheDeltasUnlessTheKernelsCannotRun) {
  for (const auto card : {emulation::Card::kSound, emulation::Card::kWithoutCode}) {
    Gpu gpu(emulation::add_device(card));
    const Store store(root_ / std::to_string(static_cast<int>(card)));
    State state = {{"weights", random_weights(kChunkSize, 2, 1)}};
    const MutableBuffer buffer = gpu.upload(Bytes(2 * kChunkSize));
    const std::vector<TensorToFill> target = {
        {{"weights"}, {tensors_of(state).front().tensor.layout, buffer}}};
    Follower follower = store.follow("run/");

    for (int step = 0; step < 4; ++step) {
      state = nudged(state, step);
      const std::string name = "run/" + std::to_string(step);
      const std::uint64_t stored = save(store, name, state).stored_bytes;
      emulation::take_counters();
      if (step < 2) {  // The first load also tries the kernels out.
        store.load_into(name, target);
      } else {
        follower.fetch(target).value().apply();
        follower.accept();
      }
      const emulation::Counters counters = emulation::take_counters();
      EXPECT_TRUE(gpu.download(buffer) == state.at("weights"));
      if (step == 0 || card != emulation::Card::kSound) continue;
      EXPECT_LT(counters.bytes_to_device, 2 * stored);  // A follower checks, and then writes.
      EXPECT_LT(counters.bytes_to_host, 1000);
    }
  }
}

}  // namespace
}  // namespace tensorcas::test
