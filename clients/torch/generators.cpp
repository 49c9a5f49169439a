#include "clients/torch/generators.h"

#include <ATen/Context.h>

#include <mutex>

#include "clients/torch/memory.h"
#include "tensorcas/display.h"

namespace tensorcas::libtorch {
namespace {

at::Generator generator_of(c10::Device device) {
  if (!is_present(device)) {
    throw DeviceError("this process has no device " + quote(device.str()) + ", nor its generator");
  }
  return at::globalContext().defaultGenerator(device);
}

}  // namespace

at::Tensor state_of(const at::Generator& generator) {
  const std::lock_guard lock(generator.unsafeGetGeneratorImpl()->mutex_);
  return generator.get_state();
}

at::Tensor rng_state(c10::Device device) { return state_of(generator_of(device)); }

void set_rng_state(const Value& state, c10::Device device) {
  at::Generator generator = generator_of(device);
  const at::Tensor on_host = state.tensor().cpu();
  const std::lock_guard lock(generator.mutex());
  try {
    generator.set_state(on_host);
  } catch (const c10::Error& error) {
    throw InvalidArgumentError("the tensor is not what rng_state() returns for " +
                               quote(device.str()) + ": " + error.what_without_backtrace());
  }
}

}  // namespace tensorcas::libtorch
