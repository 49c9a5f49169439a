#include <thread>

#include "tensorcas/diverge.h"
#include "tests/cpp/support/gpu.h"

namespace tensorcas::test {
namespace {

std::vector<capture::KeyedTensor> keyed(const ConstBuffer& batch, const ConstBuffer& weight) {
  return {{"batch", flat_tensor("", batch).tensor}, {"weight", flat_tensor("", weight).tensor}};
}

using Fingerprints = GpuTest;

TEST_F(Fingerprints, OfAGpuHaveTheValuesAtTheCallAndCompareWithTheHosts) {
  const Store store(folder_);
  const Bytes batch(8);
  const MutableBuffer weight = gpu_->upload(Bytes(5000));
  for (int step = 0; step < 12; ++step) {
    gpu_->fill_later(weight, static_cast<std::byte>(step));
    capture::fingerprint(store, "gpu/" + std::to_string(step),
                         keyed({batch.data(), batch.size()}, as_const(weight)));
    const Bytes on_host(5000, static_cast<std::byte>(std::min(step, 9)));
    capture::fingerprint(store, "host/" + std::to_string(step),
                         keyed({batch.data(), batch.size()}, {on_host.data(), on_host.size()}));
  }
  const capture::StepDivergence found =
      capture::find_diverging_step({store, "gpu"}, {store, "host"});
  EXPECT_EQ(found.cause, capture::Cause::kArithmetic);
  EXPECT_EQ(found.step, "10");
  EXPECT_THAT(found.tensors, ElementsAre(testing::Field(&capture::DifferingTensor::key, "weight")));
  EXPECT_THAT(capture::take_fingerprint_failures(), IsEmpty());
}

TEST_F(Fingerprints, FromManyThreadsAreAllStoredAndTheLastOfANameCounts) {
  const Store store(folder_);
  const auto take = [&](const std::string& run) {
    for (int step = 0; step < 200; ++step) {
      const ConstBuffer value{&step, sizeof step};
      if (run == "a") capture::fingerprint(store, run + "/" + std::to_string(step), keyed({}, {}));
      capture::fingerprint(store, run + "/" + std::to_string(step), keyed(value, value));
    }
  };
  {
    const std::jthread other(take, "a");
    take("b");
  }
  EXPECT_EQ(capture::find_diverging_step({store, "a"}, {store, "b"}).agreed_steps, 200);
}

}  // namespace
}  // namespace tensorcas::test
