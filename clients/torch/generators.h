// Reads the state of a random number generator, safely beside other threads that draw from it.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>

namespace tensorcas::libtorch {

/// Takes the generator's lock.
at::Tensor state_of(const at::Generator& generator);

}  // namespace tensorcas::libtorch
