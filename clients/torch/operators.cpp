#include "clients/torch/operators.h"

#include <ATen/Context.h>

namespace tensorcas::libtorch {

bool only_calls_others(const c10::OperatorHandle& op, c10::DispatchKeySet keys) {
  const c10::DispatchKeySet autocast = keys & c10::autocast_dispatch_keyset;
  return (!autocast.empty() && op.hasKernelForAnyDispatchKey(autocast)) ||
         (op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
          !op.hasKernelForDispatchKey(c10::highestPriorityBackendTypeId(keys)));
}

bool is_changed(const c10::FunctionSchema& schema, const c10::Argument& parameter) {
  // Their schemas do not say so.
  if (parameter.name().starts_with("running_") &&
      schema.name().find("batch_norm") != std::string::npos) {
    return schema.name().find("backward") == std::string::npos;
  }
  return parameter.alias_info() != nullptr && parameter.alias_info()->isWrite();
}

std::optional<at::Generator> generator_for(const c10::OperatorHandle& op,
                                           c10::ArrayRef<c10::IValue> arguments) {
  if (!op.hasTag(at::Tag::nondeterministic_seeded)) return std::nullopt;
  std::optional<c10::Device> device;
  for (const c10::IValue& each : arguments) {
    if (each.isGenerator() && each.toGenerator().defined()) return each.toGenerator();
    if (each.isDevice()) device = each.toDevice();
    if (!device && each.isTensor() && each.toTensor().defined()) device = each.toTensor().device();
  }
  return at::globalContext().defaultGenerator(device.value_or(c10::kCPU));
}

}  // namespace tensorcas::libtorch
