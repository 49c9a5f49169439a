#include <ATen/core/Tensor.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/randn.h>

#include "tensorcas/torch_capture.h"
#include "tensorcas/trace.h"
#include "tests/clients/trainer.h"
#include "tests/cpp/support/fixtures.h"

namespace tensorcas::test {
namespace {

using libtorch::Recording;
using libtorch::replay;

class Capture : public FolderTest {
 protected:
  const Store store_{folder_};
};

/// Its backward pass needs what mul_() overwrites, which autograd saves behind the scenes.
at::Tensor gradient_of(const at::Tensor& weight, const at::Tensor& x) {
  weight.mutable_grad().reset();
  at::Tensor hidden = x.matmul(weight.t()).tanh().mul(2);
  hidden.mul_(x.matmul(weight.t()));
  hidden.slice(1, 1).square().mean().backward();
  return weight.grad();
}

TEST_F(Capture, AReplayGivesTheEagerGradientsForNewInputs) {
  const at::Tensor weight = at::randn({3, 4}).requires_grad_();
  {
    const at::Tensor x = at::randn({5, 4});
    Recording recording(store_, "step");
    recording.input("x", x);
    recording.input("weight", weight);
    gradient_of(weight, x);
  }
  EXPECT_TRUE(replay(store_, "step").at("weight.grad").equal(weight.grad()));
  const at::Tensor other = at::randn({5, 4});
  EXPECT_TRUE(replay(store_, "step", {.inputs = {{"x", other}}})
                  .at("weight.grad")
                  .equal(gradient_of(weight, other)));
  EXPECT_THAT(capture::load(store_, "step").text(),
              testing::AllOf(testing::HasSubstr("making TanhBackward0"),
                             testing::HasSubstr("in TanhBackward0")));
  EXPECT_THROW(replay(store_, "step", {.inputs = {{"x", weight}}}), InvalidArgumentError);
  EXPECT_THROW(replay(store_, "step", {.inputs = {{"y", other}}}), InvalidArgumentError);
}

TEST_F(Capture, RandomOpsRepeatAndLeaveTheGeneratorAlone) {
  Recording recording(store_, "noise");
  const at::Tensor noise = at::dropout(at::randn({100}), 0.5, /*train=*/true);
  recording.output("noise", noise);
  EXPECT_THROW(Recording(store_, "second"), ConflictError);
  recording.finish();
  at::randn({1});
  const at::Tensor state = libtorch::rng_state();
  EXPECT_TRUE(replay(store_, "noise").at("noise").equal(noise));
  EXPECT_TRUE(libtorch::rng_state().equal(state));
}

TEST_F(Capture, ANumberThatLeftPyTorchIsGuarded) {
  const at::Tensor x = at::randn({3});
  Recording recording(store_, "scaled");
  recording.input("x", x);
  recording.output("y", x.div(x.max().item<float>()));
  recording.finish();
  EXPECT_EQ(replay(store_, "scaled").at("y").numel(), 3);
  EXPECT_THROW(replay(store_, "scaled", {.inputs = {{"x", x.add(1)}}}), InvalidArgumentError);
  EXPECT_NO_THROW(replay(store_, "scaled", {.inputs = {{"x", x.add(1)}}, .guards = false}));
}

TEST_F(Capture, IndicesThatAnOpReadsItselfAreGuarded) {
  const at::Tensor indices = at::randn({1}).fill_(2).to(at::kLong);
  Recording recording(store_, "split");
  recording.input("indices", indices);
  recording.output("head", at::randn({6}).tensor_split(indices).front());
  recording.finish();
  EXPECT_EQ(replay(store_, "split").at("head").numel(), 2);
  EXPECT_THROW(replay(store_, "split", {.inputs = {{"indices", indices.add(1)}}}),
               InvalidArgumentError);
}

TEST_F(Capture, OnlyTheColumnsThatOpsReachAreStored) {
  const at::Tensor matrix = at::randn({500, 500});
  const std::vector<at::Tensor> columns = matrix.unbind(1);
  Recording recording(store_, "columns");
  const at::Tensor sum = columns[7].add(columns[2]).add(columns[2].as_strided({500}, {500}, 4));
  recording.output("sum", sum);
  recording.finish();
  EXPECT_TRUE(replay(store_, "columns").at("sum").equal(sum));

  const capture::Trace trace = capture::load(store_, "columns");
  std::vector<float> stored(matrix.numel());
  capture::read_inputs(store_, trace, {{0, {stored.data(), matrix.nbytes()}}});
  EXPECT_EQ(std::ssize(stored) - std::ranges::count(stored, 0.0F), 3 * 500);
}

TEST_F(Capture, AnOpThatThrowsIsKept) {
  const auto fail = [&] {
    const Recording recording(store_, "bad");
    at::randn({2, 3}).mm(at::randn({2, 3}));
  };
  EXPECT_THROW(fail(), c10::Error);
  EXPECT_EQ(capture::load(store_, "bad").ops.back().name, "aten::mm");
  EXPECT_THROW(replay(store_, "bad"), c10::Error);
}

}  // namespace
}  // namespace tensorcas::test
