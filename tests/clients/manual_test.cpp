#include <ATen/ops/ones.h>
#include <tensorcas/torch.h>
#include <tensorcas/torch_capture.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include "tests/cpp/support/fixtures.h"

namespace tensorcas::test {
namespace {

class Manual : public FolderTest {
 protected:
  Manual() { fs::current_path(root_); }
  ~Manual() override {
    std::error_code ignored;
    fs::current_path(before_, ignored);
  }

  fs::path before_ = fs::current_path();
};

TEST_F(Manual, SavesAndLoads) {
  torch::nn::LinearImpl model(2, 2);
  torch::optim::SGD optimizer(model.parameters(), 0.1);
#include "manual/libtorch.inc"
  EXPECT_EQ(saved["step"].integer(), 100);
}

TEST_F(Manual, RecordsAndReplays) {
  const Store store(folder_);
  torch::nn::Linear model(2, 1);
  const at::Tensor batch = at::ones({1, 2});
  const at::Tensor other = batch * 3;
#include "manual/capture.inc"
  EXPECT_TRUE(outputs.at("weight.grad").equal(other));
}

}  // namespace
}  // namespace tensorcas::test
