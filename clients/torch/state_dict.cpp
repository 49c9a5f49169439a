// The state of libtorch's modules and optimizers, laid out as Python lays it out.

#include <ATen/ops/full_like.h>
#include <ATen/ops/scalar_tensor.h>
#include <torch/nn/module.h>

#include "clients/torch/keys.h"
#include "clients/torch/optimizer_fields.h"
#include "tensorcas/torch.h"

namespace tensorcas::libtorch {
namespace {

using Betas = std::tuple<double, double>;
using History = std::deque<at::Tensor>;

void collect(const torch::nn::Module& module, const std::string& prefix, Dict& items) {
  for (const auto& tensors : {module.named_parameters(false), module.named_buffers(false)}) {
    for (const auto& item : tensors) {
      if (item.value().defined()) items.emplace_back(prefix + item.key(), item.value().detach());
    }
  }
  for (const auto& child : module.named_children()) {
    collect(*child.value(), prefix + child.key() + ".", items);
  }
}

struct FieldWriter {
  void operator()(const char* name, const Value& value) { items.emplace_back(name, value); }
  void operator()(const char* name, const Betas& betas) {
    (*this)(name, Value::tuple({std::get<0>(betas), std::get<1>(betas)}));
  }
  void operator()(const char* name, const History& history) {
    (*this)(name, Value(List(history.begin(), history.end())));
  }
  void operator()(const char* name, const std::optional<std::string>& text) {
    (*this)(name, text ? Value(*text) : Value());
  }
  void any_shape(const char* name, const at::Tensor& tensor) {
    // Where Python starts with the number 1, libtorch has an integer tensor.
    const bool is_number = tensor.defined() && tensor.scalar_type() == at::kLong;
    (*this)(name, is_number ? Value(tensor.item<std::int64_t>()) : Value(tensor));
  }
  void step(std::int64_t count) {
    // Python counts in float32, which stops being exact here.
    constexpr std::int64_t kLargestExact = 1 << 24;
    (*this)("step", at::scalar_tensor(count, count <= kLargestExact ? at::kFloat : at::kDouble));
  }
  void fixed(const char* name, bool flag) { (*this)(name, Value(flag)); }
  void hint(const char* name, const Value& value) { (*this)(name, value); }
  void expect(bool /*condition*/, const char* /*otherwise*/) {}

  Dict items{};
};

/// Reads one dict of an optimizer's state dict. Its errors say where that is.
class FieldReader {
 public:
  FieldReader(Value dict, KeyPath path, at::Tensor parameter = {})
      : dict_(std::move(dict)), path_(std::move(path)), parameter_(std::move(parameter)) {}

  template <class T>
  void operator()(const char* name, T& member) const {
    const std::optional<Value> value = dict_.find(name);
    if (!value) refuse(name, "it is missing; load it into the class of optimizer that saved it");
    try {
      read(*value, member);
    } catch (const Error& error) {
      refuse(name, error.what());
    }
  }

  void any_shape(const char* name, at::Tensor& member) const {
    AnyShape wrapped{member};
    (*this)(name, wrapped);
  }
  void step(std::int64_t& count) const { (*this)("step", count); }

  void fixed(const char* name, bool supported) const {
    bool saved = supported;
    if (dict_.find(name)) (*this)(name, saved);
    if (saved == supported) return;
    refuse(name, std::string("it is ") + (saved ? "true" : "false") +
                     ", which this class of libtorch cannot do; use the class that saved it");
  }

  void hint(const char* /*name*/, const Value& /*value*/) const {}

  void expect(bool condition, const std::string& otherwise) const {
    if (!condition) refuse(nullptr, otherwise);
  }

 private:
  struct AnyShape {
    at::Tensor& tensor;
  };

  /// Python keeps some numbers in tensors, and the reverse, depending on options and release.
  static void read(const Value& value, double& number) {
    const bool is_boxed = value.kind() == Value::Kind::kTensor && value.tensor().numel() == 1;
    number = is_boxed ? value.tensor().item<double>() : value.number();
  }
  static void read(const Value& value, std::int64_t& count) {
    constexpr double kLargestCount = 0x1p53;
    double number = 0;
    read(value, number);
    if (!(number >= 0 && number <= kLargestCount)) throw InvalidArgumentError("it is not a count");
    count = static_cast<std::int64_t>(number);
  }
  static void read(const Value& value, bool& flag) { flag = value.boolean(); }
  static void read(const Value& value, Betas& betas) {
    read(value[0], std::get<0>(betas));
    read(value[1], std::get<1>(betas));
  }
  static void read(const Value& value, std::optional<std::string>& text) {
    text = value.kind() == Value::Kind::kNone ? std::nullopt : std::optional(value.text());
  }
  static void read(const Value& value, List& elements) { elements = value.list(); }
  static void read(const Value& value, Dict& items) { items = value.dict(); }

  void read(const Value& value, AnyShape member) const {
    member.tensor = value.kind() == Value::Kind::kTensor
                        ? value.tensor().detach().to(parameter_.device(), parameter_.scalar_type(),
                                                     /*non_blocking=*/false, /*copy=*/true)
                        : at::scalar_tensor(value.number(), parameter_.options());
  }
  void read(const Value& value, at::Tensor& tensor) const {
    if (value.tensor().sizes() != parameter_.sizes()) {
      throw InvalidArgumentError(c10::str("it has shape ", value.tensor().sizes(),
                                          ", but its parameter has ", parameter_.sizes(),
                                          "; give the optimizer its parameters in the same order"));
    }
    read(value, AnyShape{tensor});
  }
  void read(const Value& value, History& history) const {
    for (const Value& element : value.list()) read(element, AnyShape{history.emplace_back()});
  }

  [[noreturn]] void refuse(const char* name, const std::string& problem) const {
    KeyPath path = path_;
    if (name != nullptr) path.emplace_back(name);
    throw InvalidArgumentError(name_of(path) +
                               " does not fit the optimizer, which is unchanged: " + problem);
  }

  Value dict_;
  KeyPath path_;
  at::Tensor parameter_;
};

template <class Fields>
typename Fields::Options options_of(const optim::OptimizerParamGroup& group) {
  const auto* options = dynamic_cast<const typename Fields::Options*>(&group.options());
  if (options == nullptr) {
    throw InvalidArgumentError("a parameter group has the options of another class of optimizer");
  }
  return *options;
}

template <class Fields>
Value write_optimizer(const optim::Optimizer& optimizer) {
  Dict states;
  List groups;
  std::int64_t next_id = 0;
  for (const optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    typename Fields::Options options = options_of<Fields>(group);
    List ids;
    for (const at::Tensor& parameter : group.params()) {
      const std::int64_t id = next_id++;
      ids.emplace_back(id);
      const auto found = optimizer.state().find(parameter.unsafeGetTensorImpl());
      if (found == optimizer.state().end() || found->second == nullptr) continue;
      FieldWriter field;
      Fields::of_state(static_cast<typename Fields::State&>(*found->second), options, field);
      states.emplace_back(id, std::move(field.items));
    }
    FieldWriter field;
    Fields::of_group(options, field);
    field("params", Value(std::move(ids)));
    groups.emplace_back(std::move(field.items));
  }
  return Dict{{"state", std::move(states)}, {"param_groups", std::move(groups)}};
}

/// Python leaves an empty dict, or one of None, for a parameter that has no state yet.
bool is_blank(const Value& state) {
  const auto is_none = [](const auto& item) { return item.second.kind() == Value::Kind::kNone; };
  return state.kind() == Value::Kind::kDict &&
         std::all_of(state.dict().begin(), state.dict().end(), is_none);
}

template <class Fields>
void read_optimizer(optim::Optimizer& optimizer, const Value& saved) {
  const FieldReader top(saved, {});
  List saved_groups;
  Dict saved_states;
  top("param_groups", saved_groups);
  // torch.distributed.checkpoint leaves an empty dict out, and turns every key into text.
  if (saved.find("state")) top("state", saved_states);
  const std::map<Key, Value> state_of(saved_states.begin(), saved_states.end());
  std::vector<optim::OptimizerParamGroup>& groups = optimizer.param_groups();
  top.expect(saved_groups.size() == groups.size(),
             c10::str("it has ", saved_groups.size(), " parameter groups, not ", groups.size()));

  std::vector<typename Fields::Options> all_options;
  std::remove_reference_t<decltype(optimizer.state())> states;
  for (std::int64_t g = 0; g < std::ssize(groups); ++g) {
    const FieldReader group(saved_groups[g], {"param_groups", g});
    auto& options = all_options.emplace_back(options_of<Fields>(groups[g]));
    Fields::of_group(options, group);

    const std::vector<at::Tensor>& parameters = groups[g].params();
    List ids;
    group("params", ids);
    group.expect(ids.size() == parameters.size(),
                 c10::str("it has ", ids.size(), " parameters, not ", parameters.size()));
    for (std::size_t p = 0; p < ids.size(); ++p) {
      const Key id = ids[p].kind() == Value::Kind::kText ? Key(ids[p].text()) : ids[p].integer();
      auto state = std::make_unique<typename Fields::State>();
      const auto found = state_of.find(state_of.contains(id) ? id : Key(text_of(id)));
      if (found != state_of.end() && !is_blank(found->second)) {
        const FieldReader field(found->second, {"state", id}, parameters[p]);
        Fields::of_state(*state, options, field);
      } else if constexpr (std::is_same_v<Fields, AdagradFields>) {
        // The others make their state at the first step, but Adagrad expects it to be there.
        state->sum(at::full_like(parameters[p].detach(), options.initial_accumulator_value()));
      } else {
        continue;
      }
      states[parameters[p].unsafeGetTensorImpl()] = std::move(state);
    }
  }

  // In place, since callers keep references to options.
  for (std::size_t g = 0; g < groups.size(); ++g) {
    static_cast<typename Fields::Options&>(groups[g].options()) = all_options[g];
  }
  optimizer.state() = std::move(states);
}

}  // namespace

Value state_dict(const torch::nn::Module& module) {
  Dict items;
  collect(module, "", items);
  return items;
}

Value state_dict(const optim::Optimizer& optimizer) {
  return with_fields(optimizer,
                     [&]<class Fields>(Fields) { return write_optimizer<Fields>(optimizer); });
}

void load_state_dict(optim::Optimizer& optimizer, const Value& state) {
  with_fields(optimizer, [&]<class Fields>(Fields) { read_optimizer<Fields>(optimizer, state); });
}

}  // namespace tensorcas::libtorch
