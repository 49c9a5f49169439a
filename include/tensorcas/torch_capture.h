#pragma once

// This header records and replays ATen ops in libtorch programs. Its traces are those of the Python
// package, so either side replays the other's. Link tensorcas::torch.

#include <map>
#include <memory>

#include "tensorcas/torch.h"

namespace tensorcas::libtorch {

/// While it lives, records the ops of this thread and of the backward passes that it starts. A
/// process makes one recording at a time. If the store fails, the ops run on.
///
/// What the program reads through data_ptr() or an accessor is not seen; item() is.
class Recording {
 public:
  Recording(const Store& store, std::string name);
  /// Calls finish(), also as an exception passes, and only warns if that fails.
  ~Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  /// Names a tensor, or those of a module, so that a replay can be given others.
  void input(const std::string& name, const at::Tensor& tensor);
  void input(const std::string& prefix, const torch::nn::Module& module);
  /// Makes a replay return the tensor as it is at the end. Gradients, changed inputs and results
  /// that are still alive need no such call.
  void output(const std::string& name, const at::Tensor& tensor);

  /// Stops recording, and stores the trace.
  void finish();

  class Impl;

 private:
  Impl& impl() const;

  std::string name_;
  std::unique_ptr<Impl> impl_;
  int exceptions_at_start_ = std::uncaught_exceptions();
};

using NamedTensors = std::map<std::string, at::Tensor>;

struct ReplayOptions {
  /// Other values for some inputs, with the same shapes and dtypes. They are not changed.
  NamedTensors inputs{};
  /// Whether a number that left PyTorch, or a shape that depends on data, must be as recorded.
  bool guards = true;
  /// Namespaces of ops to trust, beside those of ATen that touch no file.
  std::vector<std::string> allow{};
};

/// Runs a trace, and returns its outputs. Throws InvalidArgumentError if a guard does not hold.
NamedTensors replay(const Store& store, const std::string& name, const ReplayOptions& options = {});

}  // namespace tensorcas::libtorch
