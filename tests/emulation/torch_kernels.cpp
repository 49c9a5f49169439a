// Runs PyTorch's CUDA ops on the stand-in. Loading this library replaces each kernel under the CUDA
// dispatch key with one that enqueues the op's CPU kernel on the current stream. PyTorch's own code
// still allocates, makes views, and copies between devices and the host.
//
// An op must return its results before it has run. So it is first rehearsed on zeros, which gives
// their shapes, and raises what wrong arguments would. An op whose results depend on the values
// waits for its stream instead, as it does on a GPU.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/copy_native.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/ones_like.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <cuda_runtime.h>
#include <torch/library.h>

#include <set>

namespace emulation {
namespace {

using c10::DispatchKey;
using c10::IValue;
using torch::jit::Stack;

/// Keeps autograd, autocast and Python's modes out of a kernel, whichever thread runs it.
class BareDispatch : c10::impl::ForceDispatchKeyGuard {
 public:
  BareDispatch()
      : ForceDispatchKeyGuard(c10::DispatchKeySet(DispatchKey::BackendSelect),
                              c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                  c10::autocast_dispatch_keyset | c10::python_ks) {}
};

/// Applies `change` to each defined tensor in a value, which may be a list.
template <class Change>
IValue map_tensors(const IValue& value, const Change& change) {
  if (value.isTensor())
    return value.toTensor().defined() ? IValue(change(value.toTensor())) : value;
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const IValue& element : value.toListRef()) list.push_back(map_tensors(element, change));
  return list;
}

std::vector<at::Tensor> tensors_in(c10::ArrayRef<IValue> values) {
  std::vector<at::Tensor> tensors;
  for (const IValue& value : values) {
    map_tensors(value, [&](const at::Tensor& tensor) { return tensors.emplace_back(tensor); });
  }
  return tensors;
}

at::Tensor with_geometry_of(const at::Tensor& model, const c10::Storage& storage,
                            std::int64_t offset) {
  at::Tensor tensor = at::empty({0}, model.options().device(at::kCPU));
  tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(storage);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(model.sizes(), model.strides(), offset);
  tensor._set_conj(model.is_conj());
  tensor._set_neg(model.is_neg());
  return tensor;
}

/// A CPU tensor on the same memory. It owns nothing, so that freeing too early has its real effect.
at::Tensor host_view(const at::Tensor& tensor) {
  const c10::Storage storage(c10::Storage::use_byte_size_t(), tensor.storage().nbytes(),
                             c10::DataPtr(tensor.storage().mutable_data(), at::kCPU));
  return with_geometry_of(tensor, storage, tensor.storage_offset());
}

at::Tensor zeros_on_host(const at::Tensor& tensor) {
  const auto bytes = static_cast<std::int64_t>(
      at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize()));
  return with_geometry_of(tensor, at::empty({bytes}, at::kByte).zero_().storage(), 0);
}

/// One call of an op with CUDA tensors.
class Call {
 public:
  Call(const c10::OperatorHandle& op, Stack arguments) : op_(op), arguments_(std::move(arguments)) {
    std::optional<c10::Device> device;
    for (const at::Tensor& tensor : tensors_in(arguments_)) {
      if (tensor.is_cuda() && !device) device = tensor.device();
    }
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      if (arguments_[i].isDevice() && !device) device = arguments_[i].toDevice();
      if (arguments_[i].isTensor()) check_device(i, device);
    }
    guard_.reset_device(device.value());
    if (op.hasTag(at::Tag::nondeterministic_seeded)) draw_seed();
  }

  Stack run() {
    if (op_.hasTag(at::Tag::dynamic_output_shape) || op_.hasTag(at::Tag::data_dependent_output)) {
      return run_now();
    }
    const auto is_dense = [](const at::Tensor& tensor) { return tensor.layout() == at::kStrided; };
    if (!std::ranges::all_of(tensors_in(arguments_), is_dense)) return run_now();
    if (op_.schema().returns().empty() && !op_.schema().is_mutable()) return run_now();  // A check.
    const Stack rehearsed = on_host(zeros_on_host);
    Stack results = rehearsed;
    try {
      op_.callBoxed(results);
    } catch (const c10::Error&) {
      return run_now();  // Zeros may be the cause.
    }
    const auto is_tensor = [](const IValue& each) {
      return each.isTensor() || each.isTensorList();
    };
    if (!std::ranges::all_of(results, is_tensor) ||
        !std::ranges::all_of(tensors_in(results), is_dense)) {
      return run_now();
    }
    return run_later(rehearsed, results);
  }

 private:
  const c10::Argument& parameter(std::size_t i) const { return op_.schema().arguments()[i]; }
  bool is_written(std::size_t i) const {
    return parameter(i).alias_info() != nullptr && parameter(i).alias_info()->isWrite();
  }
  c10::Device device() const { return guard_.current_device().value(); }

  void check_device(std::size_t i, std::optional<c10::Device> device) const {
    const at::Tensor& tensor = arguments_[i].toTensor();
    if (!tensor.defined() || tensor.device() == device) return;
    TORCH_CHECK(tensor.is_cpu() && (tensor.dim() == 0 || parameter(i).name() == "scalars"),
                "Expected all tensors to be on the same device, but ", op_.operator_name(),
                " has one on ", tensor.device());
  }

  /// The CUDA generator decides the numbers and moves on, so saving its state works as on a GPU.
  void draw_seed() {
    const std::optional<int> position = op_.schema().argumentIndexWithName("generator");
    TORCH_CHECK(position, "the stand-in cannot seed ", op_.operator_name());
    const IValue& given = arguments_[*position];
    at::Generator generator = given.isGenerator() && given.toGenerator().defined()
                                  ? given.toGenerator()
                                  : at::globalContext().defaultGenerator(device());
    const std::lock_guard lock(generator.mutex());
    seed_ = generator.current_seed() * 1'000'003 + generator.get_offset();
    generator.set_offset(generator.get_offset() + 4);
  }

  /// The arguments for the CPU kernel. A CUDA kernel reads those on the host when it is launched.
  template <class Convert>
  Stack on_host(const Convert& convert) const {
    Stack stack;
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      if (seed_ && parameter(i).name() == "generator") {
        stack.emplace_back(at::detail::createCPUGenerator(*seed_));
      } else if (arguments_[i].isDevice()) {
        stack.emplace_back(c10::Device(at::kCPU));
      } else {
        stack.push_back(map_tensors(arguments_[i], [&](const at::Tensor& tensor) {
          if (tensor.is_cuda()) return at::Tensor(convert(tensor));
          at::Tensor copy = tensor.clone();
          if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
            copy.unsafeGetTensorImpl()->set_wrapped_number(true);
          }
          return copy;
        }));
      }
    }
    return stack;
  }

  /// Calls visit(ours, twin) for each tensor that the op writes, once it has its twin's shape.
  template <class Visit>
  void resize_written(const Stack& twins, const Visit& visit) const {
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      if (!is_written(i)) continue;
      const std::vector<at::Tensor> ours = tensors_in(arguments_[i]);
      const std::vector<at::Tensor> theirs = tensors_in(twins[i]);
      for (std::size_t j = 0; j < ours.size(); ++j) {
        if (ours[j].sizes() != theirs[j].sizes()) ours[j].resize_(theirs[j].sizes());
        visit(ours[j], theirs[j]);
      }
    }
  }

  /// Turns the CPU kernel's results into the op's. `make` is for those that are not an argument.
  template <class Make>
  Stack lift(Stack results, const Make& make) const {
    for (std::size_t r = 0; r < results.size(); ++r) {
      const c10::AliasInfo* alias = op_.schema().returns()[r].alias_info();
      if (alias == nullptr) results[r] = map_tensors(results[r], make);
      for (std::size_t i = 0; alias != nullptr && i < arguments_.size(); ++i) {
        if (is_written(i) && *parameter(i).alias_info() == *alias) results[r] = arguments_[i];
      }
    }
    return results;
  }

  Stack run_now() const {
    const Stack copies = on_host([](const at::Tensor& tensor) { return tensor.cpu(); });
    Stack results = copies;
    op_.callBoxed(results);
    resize_written(copies,
                   [](const at::Tensor& ours, const at::Tensor& twin) { ours.copy_(twin); });
    return lift(results, [&](const at::Tensor& result) { return result.to(device()); });
  }

  Stack run_later(const Stack& rehearsed, const Stack& shapes) const {
    resize_written(rehearsed, [](const at::Tensor& /*ours*/, const at::Tensor& /*twin*/) {});
    Stack results = lift(shapes, [&](const at::Tensor& shape) {
      const at::TensorOptions options = shape.options().device(device());
      return shape.is_non_overlapping_and_dense()
                 ? at::empty_strided(shape.sizes(), shape.strides(), options)
                 : at::empty(shape.sizes(), options);
    });
    std::vector<at::Tensor> targets = tensors_in(results);
    for (at::Tensor& target : targets) target = host_view(target);

    const auto work = [op = op_, arguments = on_host(host_view), targets] {
      const BareDispatch bare;
      try {
        Stack stack = arguments;
        op.callBoxed(stack);
        const std::vector<at::Tensor> values = tensors_in(stack);
        for (std::size_t i = 0; i < targets.size(); ++i) {
          TORCH_CHECK(targets[i].sizes() == values.at(i).sizes(), "it changed shape");
          if (targets[i].data_ptr() != values[i].data_ptr()) targets[i].copy_(values[i]);
        }
      } catch (const c10::Error& error) {
        fault(c10::str(op.operator_name(), ": ", error.msg()).c_str());
      }
    };
    const c10::Stream stream = c10::impl::VirtualGuardImpl(at::kCUDA).getStream(device());
    const cudaError_t status = enqueue(static_cast<cudaStream_t>(stream.native_handle()), work);
    TORCH_CHECK(status == cudaSuccess, "CUDA error: ", cudaGetErrorString(status));
    return results;
  }

  c10::OperatorHandle op_;
  Stack arguments_;
  c10::OptionalDeviceGuard guard_;
  std::optional<std::uint64_t> seed_;
};

void run_on_cpu(const c10::OperatorHandle& op, Stack* stack) {
  const BareDispatch bare;
  Call call(op, torch::jit::pop(*stack, op.schema().arguments().size()));
  for (IValue& result : call.run()) stack->push_back(std::move(result));
}

/// PyTorch's own copy is left only what needs no kernel: equal bytes, from one device to another.
at::Tensor& copy(at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  const BareDispatch bare;
  if (to.device() == from.device()) {
    static const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("aten::copy_", "");
    Stack stack{to, from, non_blocking};
    run_on_cpu(op, &stack);
    return to;
  }
  if (to.dtype() == from.dtype() && to.sizes() == from.sizes() && to.strides() == from.strides() &&
      to.is_non_overlapping_and_dense() && to.is_conj() == from.is_conj() &&
      to.is_neg() == from.is_neg()) {
    return at::native::copy_(to, from, non_blocking);
  }
  at::Tensor sent = at::empty(to.sizes(), to.options().device(from.device()));
  at::Tensor received = at::empty(to.sizes(), to.options());
  at::native::copy_(received, sent.copy_(from), non_blocking && to.is_cuda());
  return to.copy_(received);
}

/// The CPU's kernel takes no generator, and would draw from the CPU's.
std::tuple<at::Tensor, at::Tensor> dropout(const at::Tensor& input, double p,
                                           std::optional<bool> train) {
  const BareDispatch bare;
  if (!train.value_or(true)) return {input.clone(), at::ones_like(input, at::kBool)};
  const at::Tensor mask = at::empty_like(input, at::kBool).bernoulli_(1 - p);
  return {input.mul(mask).mul_(p < 1 ? 1 / (1 - p) : 0), mask};
}

bool launches_no_kernel(const c10::OperatorHandle& op) {
  static const std::set<std::string> names{"aten::_efficientzerotensor",
                                           "aten::_local_scalar_dense",
                                           "aten::_resize_output_",
                                           "aten::empty",
                                           "aten::empty_strided",
                                           "aten::is_set_to",
                                           "aten::record_stream",
                                           "aten::resize_",
                                           "aten::set_"};
  const auto is_view = [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !result.alias_info()->isWrite();
  };
  return names.contains(op.operator_name().name) ||
         std::ranges::any_of(op.schema().returns(), is_view);
}

bool replace_kernels() {
  // Each of these would choose ops that have no CPU kernel.
  at::Context& context = at::globalContext();
  context.setUserEnabledCuDNN(false);
  context.setSDPUseFlash(false);
  context.setSDPUseMemEfficient(false);
  context.setSDPUseCuDNN(false);

  struct Quiet : c10::WarningHandler {  // PyTorch warns that a kernel is replaced.
    void process(const c10::Warning& /*warning*/) override {}
  } quiet;
  const c10::WarningUtils::WarningHandlerGuard no_warnings(&quiet);
  static auto& library =
      *new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, __LINE__);
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const std::optional<c10::OperatorHandle> op = c10::Dispatcher::singleton().findSchema(name);
    if (name.name.starts_with("aten::") && op && op->hasKernelForDispatchKey(DispatchKey::CUDA) &&
        !launches_no_kernel(*op)) {
      library.impl(toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<run_on_cpu>());
    }
  }
  // These call a CUDA kernel without going through the dispatcher.
  library.impl("_validate_sparse_coo_tensor_args",
               torch::CppFunction::makeFromBoxedFunction<run_on_cpu>());
  static auto& sparse = *new torch::Library(torch::Library::IMPL, "aten", DispatchKey::SparseCUDA,
                                            __FILE__, __LINE__);
  for (const char* name : {"_coalesce", "_to_dense"}) {
    sparse.impl(name, torch::CppFunction::makeFromBoxedFunction<run_on_cpu>());
  }
  library.impl("copy_", copy);
  library.impl("native_dropout", dropout);
  return true;
}

[[maybe_unused]] const bool is_installed = replace_kernels();

}  // namespace
}  // namespace emulation
