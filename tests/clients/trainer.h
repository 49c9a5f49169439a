#pragma once

// Modules and optimizers for tests.

#include <memory>
#include <string>

#include "tensorcas/torch.h"

namespace tensorcas::test {

/// A module with these tensors: parameters if they require a gradient, and otherwise buffers.
std::shared_ptr<torch::nn::Module> module_of(const libtorch::Dict& tensors);

/// An optimizer of a class that is not libtorch's.
std::shared_ptr<torch::optim::Optimizer> custom_optimizer();

/// A small network that learns from random batches. tests/python/test_libtorch.py has its twin.
class Trainer {
 public:
  /// `optimizer` is the name of a class, such as "AdamW". Unless `is_tuned`, it has default
  /// options, so that only a load can make it continue a tuned run.
  Trainer(const std::string& optimizer, bool is_tuned, c10::Device device = c10::kCPU);

  void train(int steps);
  libtorch::Value checkpoint() const;
  void resume(const Store& store, const std::string& name);

  const torch::nn::Module& model() const { return *model_; }
  torch::optim::Optimizer& optimizer() const { return *optimizer_; }

 private:
  c10::Device device_;
  std::shared_ptr<torch::nn::Module> model_;
  std::shared_ptr<torch::optim::Optimizer> optimizer_;
};

}  // namespace tensorcas::test
