// The recorder is the dispatcher's fallback for a key that PyTorch leaves to others. That key comes
// before autocast and autograd, so it lets pass the ops that will only call other ops.
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/function.h>
#include <torch/nn/module.h>

#include <mutex>
#include <set>

#include "clients/torch/arguments.h"
#include "clients/torch/generators.h"
#include "clients/torch/memory.h"
#include "clients/torch/operators.h"
#include "tensorcas/display.h"
#include "tensorcas/recorder.h"
#include "tensorcas/torch_capture.h"

// Its header declares every op, which takes longer to compile than all of this library.
namespace at::autocast {
TORCH_API void clear_cache();
}

namespace tensorcas::libtorch {
namespace {

using capture::Argument;

constexpr c10::DispatchKey kRecordKey = c10::DispatchKey::DeferredInit;
constexpr c10::DispatchKeySet kLaterKeys(c10::DispatchKeySet::FULL_AFTER, kRecordKey);

std::atomic<Recording::Impl*> current_recording = nullptr;

std::optional<capture::Seen> seen(const at::Tensor& tensor) {
  // A trace names each tensor's device as the core does.
  if (obstacle(tensor) != nullptr || device_of(tensor.device()).str() != tensor.device().str()) {
    return std::nullopt;
  }
  await_copies({&tensor, 1});
  return capture::Seen{reinterpret_cast<std::uintptr_t>(tensor.storage().unsafeGetStorageImpl()),
                       layout_of(tensor), buffer_of(tensor.storage())};
}

}  // namespace

class Recording::Impl {
 public:
  explicit Impl(const Store& store) : recorder_(store, true, with_torch_hooks({})) {
    recorder_.trace().default_dtype =
        c10::getDtypeNames(c10::get_default_dtype_as_scalartype()).first;
  }

  static void intercept(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                        c10::Stack* stack) {
    Impl* impl = current_recording;
    keys = keys & kLaterKeys;
    if (impl != nullptr && is_in_autograd_kernel) {
      // Autograd clones what an in-place op is about to overwrite. The rest is the op's own affair.
      if (op.schema().name() != "aten::clone" ||
          c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality)) {
        impl = nullptr;
      }
    }
    if (impl != nullptr && !only_calls_others(op, keys)) return impl->run(op, keys, *stack);
    if (impl != nullptr) impl->guard_direct_reads(op.schema(), *stack);
    op.redispatchBoxed(keys, stack);
  }

  void name_input(const std::string& name, const at::Tensor& tensor) {
    unless_failed([&] {
      const Argument argument = use(tensor);
      if (const auto* known = std::get_if<Argument::Tensor>(&argument.data)) {
        recorder_.name_input(known->value, name);
        if (leaves_.contains(known->value)) leaves_[known->value].first = name;
      }
    });
  }

  void name_output(const std::string& name, const at::Tensor& tensor) {
    unless_failed([&] { outputs_[name] = tensor; });
  }

  void commit(const std::string& name, bool has_raised) {
    if (failure_) std::rethrow_exception(failure_);
    for (const auto& [value, leaf] : leaves_) {
      const at::Tensor& grad = leaf.second.grad();
      if (grad.defined()) outputs_.try_emplace(leaf.first + ".grad", grad);
    }
    for (const auto& [output, tensor] : outputs_) {
      if (const auto found = seen(tensor)) recorder_.add_output(output, *found);
    }
    for (const auto& weak : storages_) {
      if (const auto storage = weak.lock()) {
        recorder_.survives(reinterpret_cast<std::uintptr_t>(storage.get()), buffer_of(storage));
      }
    }
    if (has_raised) recorder_.trace().notes.emplace_back("it raised an exception");
    recorder_.commit(name);
  }

 private:
  static inline thread_local bool is_in_autograd_kernel = false;

  /// After the first failure it does nothing, so that the work that it watches goes on.
  template <class Work>
  void unless_failed(const Work& work) {
    const c10::impl::ExcludeDispatchKeyGuard unrecorded(kRecordKey);
    const std::scoped_lock lock(mutex_);
    try {
      if (!failure_) work();
    } catch (...) {
      failure_ = std::current_exception();
    }
  }

  Argument value_of(const at::Tensor& tensor, bool is_result) {
    const std::optional<capture::Seen> found = seen(tensor);
    if (!found) return {Argument::Symbol{"unsupported", "tensor_without_plain_memory"}};
    if (identities_.insert(found->identity).second) {
      storages_.push_back(tensor.storage().getWeakStorageImpl());
    }
    return {Argument::Tensor{is_result ? recorder_.produce(*found) : recorder_.use(*found)}};
  }

  Argument use(const at::Tensor& tensor) {
    Argument argument = value_of(tensor, /*is_result=*/false);
    const auto* known = std::get_if<Argument::Tensor>(&argument.data);
    if (known != nullptr && tensor.requires_grad() && tensor.is_leaf()) {
      leaves_.try_emplace(known->value, "leaf " + std::to_string(leaves_.size()), tensor);
    }
    return argument;
  }

  /// A few ops read a tensor themselves, to choose which others to call.
  void guard_direct_reads(const c10::FunctionSchema& schema, const c10::Stack& stack) {
    const auto arguments = torch::jit::last(stack, schema.arguments().size());
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const std::string& name = schema.arguments()[i].name();
      if (name != "batch_sizes" && name != "tensor_indices_or_sections") continue;
      unless_failed([&] {
        const at::Tensor& tensor = arguments[i].toTensor();
        recorder_.add({capture::kReadOp, {use(tensor)}, {{digest_of(tensor)}}});
      });
    }
  }

  capture::Op begin(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments) {
    capture::Op op{.name = c10::toString(schema.operator_name()),
                   .grad_mode = c10::GradMode::is_enabled()};
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const c10::Argument& parameter = schema.arguments()[i];
      op.arguments.push_back(
          to_argument(arguments[i], parameter.real_type(), [&](const at::Tensor& tensor) {
            Argument argument = use(tensor);
            const auto* known = std::get_if<Argument::Tensor>(&argument.data);
            if (known && is_changed(schema, parameter)) op.writes.push_back(known->value);
            return argument;
          }));
    }
    if (const auto node = torch::autograd::get_current_node()) {
      op.origin = {.node = node->name(), .is_backward = true};
    }
    return op;
  }

  void take_results(capture::Op& op, const c10::FunctionSchema& schema, const c10::Stack& stack) {
    const auto results = torch::jit::last(stack, schema.returns().size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      op.results.push_back(
          to_argument(results[i], schema.returns()[i].real_type(), [&](const at::Tensor& tensor) {
            if (op.origin.node.empty() && op.grad_mode && tensor.grad_fn()) {
              op.origin.node = tensor.grad_fn()->name();
            }
            return value_of(tensor, /*is_result=*/true);
          }));
    }
  }

  void run(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, c10::Stack& stack) {
    capture::Op op;
    std::optional<at::Generator> generator;
    at::Tensor state;
    unless_failed([&] {
      const auto arguments = torch::jit::last(stack, handle.schema().arguments().size());
      op = begin(handle.schema(), arguments);
      generator = generator_for(handle, arguments);
      if (generator) state = state_of(*generator);
    });
    const bool was_in_autograd_kernel = is_in_autograd_kernel;
    bool has_returned = false;
    const auto end = c10::make_scope_exit([&] {
      is_in_autograd_kernel = was_in_autograd_kernel;
      unless_failed([&] {
        if (has_returned) take_results(op, handle.schema(), stack);
        if (generator && !state.equal(state_of(*generator))) {
          op.rng_device = generator->device().str();
          op.rng_state = std::get<Argument::Tensor>(use(state).data).value;
        }
        op.origin.index = static_cast<std::uint32_t>(recorder_.trace().ops.size());
        recorder_.add(std::move(op));
      });
    });
    is_in_autograd_kernel = op.grad_mode && !op.writes.empty();
    const c10::impl::ExcludeDispatchKeyGuard unrecorded(
        is_in_autograd_kernel ? c10::DispatchKeySet() : c10::DispatchKeySet(kRecordKey));
    handle.redispatchBoxed(keys, &stack);
    has_returned = true;
  }

  std::mutex mutex_;
  capture::Recorder recorder_;
  std::exception_ptr failure_;
  std::set<std::uintptr_t> identities_;
  std::vector<c10::weak_intrusive_ptr<c10::StorageImpl>> storages_;
  std::map<capture::ValueId, std::pair<std::string, at::Tensor>> leaves_;
  NamedTensors outputs_;
};

Recording::Recording(const Store& store, std::string name)
    : name_(std::move(name)), impl_(std::make_unique<Impl>(store)) {
  if (name_.empty()) throw InvalidArgumentError("a trace needs a name");
  // It stays, because other threads may be dispatching when a recording ends.
  static const auto registration = [] {
    c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
    if (dispatcher.hasBackendFallbackForDispatchKey(kRecordKey)) {
      throw ConflictError("another library uses the dispatch key DeferredInit; record without it");
    }
    return dispatcher.registerFallback(
        kRecordKey, c10::KernelFunction::makeFromBoxedFunction<&Impl::intercept>(), "tensorcas");
  }();
  if (Impl* none = nullptr; !current_recording.compare_exchange_strong(none, impl_.get())) {
    throw ConflictError("this process is recording already; finish that recording first");
  }
  at::autocast::clear_cache();  // A cast that it holds would pass for an input.
  c10::impl::tls_set_dispatch_key_included(kRecordKey, true);
}

Recording::~Recording() {
  try {
    if (impl_) finish();
  } catch (const std::exception& error) {
    TORCH_WARN(quote(name_), " was not recorded: ", error.what());
  }
}

void Recording::input(const std::string& name, const at::Tensor& tensor) {
  impl().name_input(name, tensor);
}

void Recording::input(const std::string& prefix, const torch::nn::Module& module) {
  for (const auto& tensors : {module.named_parameters(), module.named_buffers()}) {
    for (const auto& each : tensors) {
      if (each->defined()) input(prefix + (prefix.empty() ? "" : ".") + each.key(), *each);
    }
  }
}

void Recording::output(const std::string& name, const at::Tensor& tensor) {
  impl().name_output(name, tensor);
}

void Recording::finish() {
  Impl& ended = impl();
  const std::unique_ptr<Impl> owner = std::move(impl_);
  c10::impl::tls_set_dispatch_key_included(kRecordKey, false);
  current_recording = nullptr;
  ended.commit(name_, std::uncaught_exceptions() > exceptions_at_start_);
}

Recording::Impl& Recording::impl() const {
  if (!impl_) throw InvalidArgumentError("the recording has finished; start another");
  return *impl_;
}

}  // namespace tensorcas::libtorch
