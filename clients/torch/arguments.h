#pragma once

// These functions convert between the dispatcher's boxed values and a trace's arguments. A value
// that a trace cannot hold becomes the symbol "unsupported", which a replay refuses.

#include <ATen/core/ivalue.h>
#include <ATen/core/jit_type_base.h>

#include <functional>

#include "tensorcas/trace.h"

namespace tensorcas::libtorch {

/// `type` is the schema's real type, which tells a dtype from a number.
capture::Argument to_argument(const c10::IValue& boxed, c10::TypePtr type,
                              const std::function<capture::Argument(const at::Tensor&)>& of_tensor);

/// `type` is the schema's plain type. Throws FormatError for a name that this libtorch lacks.
c10::IValue from_argument(const capture::Argument& argument, c10::TypePtr type,
                          const std::function<at::Tensor(capture::ValueId)>& tensor_of);

}  // namespace tensorcas::libtorch
