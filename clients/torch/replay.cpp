// Runs the ops of a trace through the dispatcher.
#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>

#include "clients/torch/arguments.h"
#include "clients/torch/memory.h"
#include "tensorcas/display.h"
#include "tensorcas/torch_capture.h"

namespace tensorcas::libtorch {
namespace {

using capture::Argument;
using capture::ValueId;

/// Leaves the generator as it was.
void call_with_rng_state(const c10::OperatorHandle& op, c10::Stack& stack, c10::Device device,
                         const at::Tensor& state) {
  const at::Tensor before = rng_state(device);
  set_rng_state(state.cpu().clone(), device);
  const auto restore = c10::make_scope_exit([&] { set_rng_state(before, device); });
  op.callBoxed(stack);
}

class Replay {
 public:
  Replay(const Store& store, const std::string& name, const ReplayOptions& options)
      : trace_(capture::load(store, name)), options_(options), tensors_(trace_.values.size()) {
    capture::check_replayable(trace_, options.allow);
    load_inputs(store);
    for (const auto& [input, tensor] : options.inputs) replace_input(input, tensor);
  }

  NamedTensors run() {
    std::vector<const capture::Op*> last_reader(tensors_.size());
    for (const capture::Op& op : trace_.ops) {
      for (const ValueId value : op.reads()) last_reader[value] = &op;
    }
    for (const capture::Output& output : trace_.outputs) last_reader[output.value] = nullptr;

    const auto restore = c10::make_scope_exit(
        [before = c10::get_default_dtype()] { c10::set_default_dtype(before); });
    const Argument dtype{Argument::Symbol{"dtype", trace_.default_dtype}};
    c10::set_default_dtype(
        c10::scalarTypeToTypeMeta(from_argument(dtype, c10::IntType::get(), {}).toScalarType()));
    for (const capture::Op& op : trace_.ops) {
      step(op);
      for (const ValueId value : op.reads()) {
        if (last_reader[value] == &op) tensors_[value].reset();
      }
    }
    NamedTensors outputs;
    for (const capture::Output& output : trace_.outputs)
      outputs[output.name] = tensors_[output.value];
    return outputs;
  }

 private:
  void load_inputs(const Store& store) {
    std::map<ValueId, Allocation> allocations;
    std::map<ValueId, MutableBuffer> buffers;
    for (const auto& [memory, size] : capture::input_memories(trace_)) {
      const c10::Device device = choose_device(trace_.values[memory].device, std::nullopt);
      buffers[memory] = allocations.try_emplace(memory, size, device).first->second.buffer();
    }
    capture::read_inputs(store, trace_, buffers, with_torch_hooks({}));
    for (auto& [memory, allocation] : allocations) allocation.deliver();
    for (const capture::Input& input : trace_.inputs) {
      if (!input.data && !options_.inputs.contains(input.name)) {
        throw InvalidArgumentError("the trace holds no data for " + quote(input.name) +
                                   "; pass it in `inputs`");
      }
      const capture::Value& value = trace_.values[input.value];
      tensors_[input.value] = allocations.at(value.memory).view(value.layout);
    }
  }

  void replace_input(const std::string& name, const at::Tensor& given) {
    const auto input = std::ranges::find(trace_.inputs, name, &capture::Input::name);
    if (input == trace_.inputs.end()) {
      throw InvalidArgumentError("the trace has no input " + quote(name) +
                                 "; name it with Recording::input()");
    }
    const at::Tensor& target = tensors_[input->value];
    if (given.sizes() == target.sizes() && given.dtype() == target.dtype()) {
      overwrite(target, given);
      // Otherwise the input was expanded, and these values are not.
      if (target.is_non_overlapping_and_dense() || target.equal(given)) return;
    }
    throw InvalidArgumentError("the input " + quote(name) + " does not fit the recorded " +
                               describe(layout_of(target)) + "; record the trace again for it");
  }

  void step(const capture::Op& op) {
    const auto tensor_of = [&](ValueId value) {
      // An op such as t_() changes the tensor's layout too, and the old value must keep its own.
      return std::ranges::count(op.writes, value) != 0 ? tensors_[value].detach() : tensors_[value];
    };
    if (op.name == capture::kReadOp) {
      if (options_.guards) take(op, op.results.at(0), digest_of(tensor_of(op.reads().at(0))));
      return;
    }
    const std::size_t dot = std::min(op.name.find('.'), op.name.size());
    const auto handle = c10::Dispatcher::singleton().findSchema(
        {op.name.substr(0, dot), op.name.substr(std::min(dot + 1, op.name.size()))});
    if (!handle || handle->schema().arguments().size() < op.arguments.size()) {
      throw FormatError("this process has no op " + op.name +
                        "; link what defines it, or use the PyTorch that recorded it");
    }
    c10::Stack stack;
    for (const c10::Argument& parameter : handle->schema().arguments()) {
      const Argument* given =
          stack.size() < op.arguments.size() ? &op.arguments[stack.size()] : nullptr;
      const auto* symbol = given != nullptr ? std::get_if<Argument::Symbol>(&given->data) : nullptr;
      const bool is_left_out = given == nullptr || (symbol != nullptr && symbol->kind == "default");
      stack.push_back(is_left_out ? parameter.default_value().value_or(c10::IValue())
                                  : from_argument(*given, parameter.type(), tensor_of));
    }
    const c10::AutoGradMode grad_mode(op.grad_mode);
    if (op.rng_state) {
      call_with_rng_state(*handle, stack, c10::Device(op.rng_device), tensors_[*op.rng_state]);
    } else {
      handle->callBoxed(stack);
    }
    for (std::size_t i = 0; i < op.results.size(); ++i) take(op, op.results[i], stack.at(i));
  }

  void take(const capture::Op& op, const Argument& recorded, const c10::IValue& found) {
    bool is_as_recorded = true;
    if (const auto* list = std::get_if<Argument::List>(&recorded.data)) {
      if (found.toListRef().size() != list->size()) refuse(op);
      for (std::size_t i = 0; i < list->size(); ++i) take(op, (*list)[i], found.toListRef()[i]);
    } else if (const auto* tensor = std::get_if<Argument::Tensor>(&recorded.data)) {
      tensors_[tensor->value] = found.toTensor();
      is_as_recorded = found.toTensor().sizes().equals(trace_.values[tensor->value].layout.shape);
    } else if (!std::holds_alternative<std::monostate>(recorded.data)) {
      const c10::IValue expected = from_argument(recorded, c10::AnyType::get(), {});
      const auto is_nan = [](const c10::IValue& x) {
        return x.isDouble() && std::isnan(x.toDouble());
      };
      is_as_recorded = found == expected || (is_nan(found) && is_nan(expected));
    }
    if (options_.guards && !is_as_recorded) refuse(op);
  }

  [[noreturn]] static void refuse(const capture::Op& op) {
    throw InvalidArgumentError(describe(op) +
                               " gave another result than was recorded, and the recorded code may "
                               "have branched on that; record it again for these inputs");
  }

  capture::Trace trace_;
  const ReplayOptions& options_;
  std::vector<at::Tensor> tensors_;
};

}  // namespace

NamedTensors replay(const Store& store, const std::string& name, const ReplayOptions& options) {
  // Autocast's casts are ops of the trace.
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  return Replay(store, name, options).run();
}

}  // namespace tensorcas::libtorch
