#include "tests/clients/trainer.h"

#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim.h>

namespace tensorcas::test {
namespace {

namespace nn = torch::nn;
namespace optim = torch::optim;

struct Network : nn::Module {
  explicit Network(c10::Device device) {
    for (const auto& tensors : {parameters(), buffers()}) {
      for (const at::Tensor& tensor : tensors) {
        tensor.set_data(tensor.to(device, tensor.is_floating_point() ? at::kDouble : at::kLong));
      }
    }
  }

  at::Tensor forward(const at::Tensor& x) { return head(norm(body(x)).tanh()); }

  nn::Linear body = register_module("body", nn::Linear(nn::LinearOptions(4, 8).bias(false)));
  nn::BatchNorm1d norm = register_module("norm", nn::BatchNorm1d(8));
  nn::Linear head = register_module("head", nn::Linear(8, 1));
};

template <class Optimizer, class Options>
std::shared_ptr<optim::Optimizer> make(const std::vector<at::Tensor>& all, bool is_tuned,
                                       const Options& tuned) {
  const Options options = is_tuned ? tuned : Options(1);
  if constexpr (std::is_same_v<Optimizer, optim::LBFGS>) {
    return std::make_shared<Optimizer>(all, options);
  }
  auto optimizer = std::make_shared<Optimizer>(
      std::vector<optim::OptimizerParamGroup>{std::vector(all.begin(), all.begin() + 3),
                                              std::vector(all.begin() + 3, all.end())},
      options);
  if (is_tuned) optimizer->param_groups()[1].options().set_lr(0.02);
  return optimizer;
}

std::shared_ptr<optim::Optimizer> make(const std::string& name, const std::vector<at::Tensor>& all,
                                       bool is_tuned) {
  if (name == "SGD") {
    return make<optim::SGD>(all, is_tuned, optim::SGDOptions(0.01).momentum(0.9).nesterov(true));
  }
  if (name == "Adam") {
    return make<optim::Adam>(all, is_tuned,
                             optim::AdamOptions(0.01).betas({0.8, 0.9}).amsgrad(true));
  }
  if (name == "AdamW") {
    return make<optim::AdamW>(all, is_tuned, optim::AdamWOptions(0.01).weight_decay(0.1));
  }
  if (name == "RMSprop") {
    return make<optim::RMSprop>(all, is_tuned,
                                optim::RMSpropOptions(0.01).momentum(0.5).centered(true));
  }
  if (name == "Adagrad") {
    return make<optim::Adagrad>(all, is_tuned, optim::AdagradOptions(0.01).lr_decay(0.1));
  }
  if (name == "LBFGS") {
    return make<optim::LBFGS>(all, is_tuned,
                              optim::LBFGSOptions(0.1).max_iter(1).max_eval(5).history_size(3));
  }
  throw std::invalid_argument("there is no optimizer " + name);
}

}  // namespace

std::shared_ptr<nn::Module> module_of(const libtorch::Dict& tensors) {
  auto module = std::make_shared<nn::Module>();
  for (const auto& [key, value] : tensors) {
    if (value.tensor().requires_grad()) {
      module->register_parameter(std::get<std::string>(key), value.tensor());
    } else {
      module->register_buffer(std::get<std::string>(key), value.tensor());
    }
  }
  return module;
}

std::shared_ptr<optim::Optimizer> custom_optimizer() {
  struct Lion : optim::Optimizer {
    Lion() : Optimizer(std::vector<at::Tensor>(), std::make_unique<optim::SGDOptions>(1)) {}
    at::Tensor step(LossClosure closure) override { return closure(); }
  };
  return std::make_shared<Lion>();
}

Trainer::Trainer(const std::string& optimizer, bool is_tuned, c10::Device device)
    : device_(device),
      model_(std::make_shared<Network>(device)),
      optimizer_(make(optimizer, model_->parameters(), is_tuned)) {}

void Trainer::train(int steps) {
  for (int step = 0; step < steps; ++step) {
    const at::Tensor x = at::randn({16, 4}, at::device(device_).dtype(at::kDouble));
    optimizer_->step([&] {
      optimizer_->zero_grad();
      at::Tensor loss = (model_->as<Network>()->forward(x) - x.sum(1, true)).square().mean();
      loss.backward();
      return loss;
    });
  }
}

libtorch::Value Trainer::checkpoint() const {
  return libtorch::Dict{{"model", libtorch::state_dict(*model_)},
                        {"optimizer", libtorch::state_dict(*optimizer_)},
                        {"rng", libtorch::rng_state(device_)}};
}

void Trainer::resume(const Store& store, const std::string& name) {
  libtorch::load_into(store, name, *model_, {.key = {"model"}});
  libtorch::load_state_dict(*optimizer_, libtorch::load(store, name, {.key = {"optimizer"}}));
  libtorch::set_rng_state(libtorch::load(store, name, {.key = {"rng"}}), device_);
}

}  // namespace tensorcas::test
