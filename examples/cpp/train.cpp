// A training loop that can be killed at any moment. Run it again, and it ends with the very
// weights that an unbroken run has.

#include <tensorcas/torch.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/adamw.h>

#include <iostream>

namespace libtorch = tensorcas::libtorch;

struct Network : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& x) {
    return head(torch::dropout(body(x).relu(), 0.1, is_training()));
  }

  torch::nn::Linear body = register_module("body", torch::nn::Linear(16, 256));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(256, 1));
};

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: train STORE STEPS\n";
    return 2;
  }
  const tensorcas::Store store(argv[1]);
  const std::int64_t steps = std::stoll(argv[2]);
  const torch::Device device = at::hasCUDA() ? torch::kCUDA : torch::kCPU;

  torch::manual_seed(0);
  Network model;
  model.to(device);
  torch::optim::AdamW optimizer(model.parameters(), 1e-3);
  std::int64_t step = 0;

  if (const auto name = store.latest("run/")) {
    const libtorch::Value saved = libtorch::load(store, *name);
    libtorch::load_state_dict(model, saved["model"]);
    libtorch::load_state_dict(optimizer, saved["optimizer"]);
    libtorch::set_rng_state(saved["rng"], device);
    step = saved["step"].integer();
    std::cout << "resumed from " << *name << std::endl;
  }

  std::optional<tensorcas::PendingSave> pending;
  while (step < steps) {
    const torch::Tensor x = torch::randn({64, 16}, device);
    const torch::Tensor loss = torch::mse_loss(model.forward(x), x.sin().sum(1, true));
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();

    if (++step % 50 == 0) {
      if (pending) pending->get();  // So a crash loses at most one checkpoint.
      store.prune("run/", {.keep_last = 2});
      const libtorch::Dict checkpoint = {{"model", libtorch::state_dict(model)},
                                         {"optimizer", libtorch::state_dict(optimizer)},
                                         {"rng", libtorch::rng_state(device)},
                                         {"step", step}};
      pending = libtorch::save_async(store, "run/step-" + std::to_string(step), checkpoint);
      std::cout << "step " << step << ": loss " << loss.item<float>() << std::endl;
    }
  }

  // Equal weights have equal addresses.
  const tensorcas::SaveResult result = libtorch::save(store, "model", libtorch::state_dict(model));
  store.gc();
  std::cout << "the model is " << result.address.hex() << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
