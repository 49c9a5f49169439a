#pragma once

// These functions tell the recorder what a call of an op will do, before it runs. They change
// nothing.

#include <ATen/core/Generator.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>

namespace tensorcas::libtorch {

/// Whether autocast or a composite kernel will turn the call into calls of other ops.
bool only_calls_others(const c10::OperatorHandle& op, c10::DispatchKeySet keys);

/// Whether the op writes to this argument.
bool is_changed(const c10::FunctionSchema& schema, const c10::Argument& parameter);

/// The generator that the call may draw from. Nothing if the op is not random.
std::optional<at::Generator> generator_for(const c10::OperatorHandle& op,
                                           c10::ArrayRef<c10::IValue> arguments);

}  // namespace tensorcas::libtorch
