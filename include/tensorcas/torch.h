#pragma once

// Checkpoints for libtorch programs, in the form that the Python package reads and writes. Link
// tensorcas::torch. Work on a CUDA tensor is ordered on its device's current stream. PyTorch's own
// failures, such as having no GPU memory for a loaded tensor, arrive as c10::Error.

#include <optional>
#include <string>
#include <vector>

#include "tensorcas/store.h"
#include "tensorcas/torch_value.h"

namespace torch::nn {
class Module;
}
namespace torch::optim {
class LRScheduler;
class Optimizer;
class ReduceLROnPlateauScheduler;
}  // namespace torch::optim

namespace tensorcas::libtorch {

struct LoadOptions {
  /// Load only this part of the snapshot: {"optimizer", "state", 0} or {"optimizer/state/0"}, as in
  /// Python. The rest may hold any Python object.
  KeyPath key{};
  /// Where the tensors go. By default each returns to the device that it was saved from.
  std::optional<c10::Device> device{};
  Hooks hooks{};
};

struct LoadIntoOptions {
  /// Where the module's state dict is in the snapshot: {"model"}.
  KeyPath key{};
  /// Whether keys that only the module or only the state dict has are an error. Having none in
  /// common always is. A tied weight needs only one of its keys.
  bool strict = true;
  Hooks hooks{};
};

struct LoadIntoResult {
  std::vector<std::string> missing_keys{};     ///< Only in the module; left as they were.
  std::vector<std::string> unexpected_keys{};  ///< Only in the state dict.
};

/// Store::save for a value. Tensors must be dense. `options.structure` must be empty, and
/// `options.hooks.allocate` defaults to PyTorch's caching allocator.
SaveResult save(const Store& store, const std::string& name, const Value& value,
                const SaveOptions& options = {});

/// Store::save_async for a value: once it returns, training may go on and change the tensors, which
/// on a GPU means by work on the stream that was current.
PendingSave save_async(const Store& store, const std::string& name, const Value& value,
                       const SaveOptions& options = {});

/// Tensors that shared memory do so again. Before it reads any tensor, it throws FormatError for a
/// Python object that Value cannot hold, and DeviceError for a device that this machine lacks.
Value load(const Store& store, const std::string& name, const LoadOptions& options = {});

/// Overwrites a module's parameters and buffers from the store, without a second copy of them.
/// Checks every key, dtype and shape first, and throws InvalidArgumentError with what differs.
LoadIntoResult load_into(const Store& store, const std::string& name, torch::nn::Module& module,
                         const LoadIntoOptions& options = {});

/// As in Python: the parameters and buffers, detached but not copied, by their dotted names.
Value state_dict(const torch::nn::Module& module);

/// load_into(), from a state dict in memory.
LoadIntoResult load_state_dict(torch::nn::Module& module, const Value& state, bool strict = true);

/// What the Python class of the same name returns, for SGD, Adam, AdamW, RMSprop, Adagrad and
/// LBFGS. The tensors are not copied.
Value state_dict(const torch::optim::Optimizer& optimizer);

/// Replaces the optimizer's options and state, copying tensors to their parameter's device and
/// dtype. Throws InvalidArgumentError, and changes nothing, if the state does not fit.
void load_state_dict(torch::optim::Optimizer& optimizer, const Value& state);

/// How far a scheduler has come, under Python's keys. Its settings are its constructor's to give,
/// and the learning rate is part of the optimizer's state.
Value state_dict(const torch::optim::LRScheduler& scheduler);
Value state_dict(const torch::optim::ReduceLROnPlateauScheduler& scheduler);

/// Throws InvalidArgumentError, and changes nothing, if the state does not fit.
void load_state_dict(torch::optim::LRScheduler& scheduler, const Value& state);
void load_state_dict(torch::optim::ReduceLROnPlateauScheduler& scheduler, const Value& state);

/// The state of a device's default generator: torch.get_rng_state(), torch.cuda.get_rng_state().
at::Tensor rng_state(c10::Device device = c10::kCPU);
void set_rng_state(const Value& state, c10::Device device = c10::kCPU);

}  // namespace tensorcas::libtorch
