#pragma once

// Each of libtorch's optimizers, as the fields of its Python namesake's state_dict(), in Python's
// order. The same list serves saving and loading, so `field` either reads or writes each member:
//
//   field(name, member)           an option, or state of the parameter's shape
//   field.any_shape(name, member) state that is a tensor of another shape
//   field.step(member)            a count that Python keeps in a tensor
//   field.fixed(name, flag)       Python has a choice of algorithm here, and libtorch only this one
//   field.hint(name, value)       Python's default for what changes only how a step is computed
//   field.expect(condition, why)  what must hold for loaded state to be safe to use

#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/lbfgs.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

#include "tensorcas/error.h"
#include "tensorcas/torch_value.h"

namespace tensorcas::libtorch {

namespace optim = torch::optim;

struct SgdFields {
  using Options = optim::SGDOptions;
  using State = optim::SGDParamState;

  static void of_group(Options& options, auto& field) {
    field("lr", options.lr());
    field("momentum", options.momentum());
    field("dampening", options.dampening());
    field("weight_decay", options.weight_decay());
    field("nesterov", options.nesterov());
    field.fixed("maximize", false);
    field.hint("foreach", {});
    field.hint("differentiable", false);
    field.hint("fused", {});
  }

  static void of_state(State& state, const Options& /*options*/, auto& field) {
    field("momentum_buffer", state.momentum_buffer());
  }
};

template <bool kDecoupled>
struct AdamFields {
  using Options = std::conditional_t<kDecoupled, optim::AdamWOptions, optim::AdamOptions>;
  using State = std::conditional_t<kDecoupled, optim::AdamWParamState, optim::AdamParamState>;

  static void of_group(Options& options, auto& field) {
    field("lr", options.lr());
    field("betas", options.betas());
    field("eps", options.eps());
    field("weight_decay", options.weight_decay());
    field("amsgrad", options.amsgrad());
    field.fixed("maximize", false);
    field.hint("foreach", {});
    field.hint("capturable", false);
    field.hint("differentiable", false);
    field.hint("fused", {});
    field.fixed("decoupled_weight_decay", kDecoupled);
  }

  static void of_state(State& state, const Options& options, auto& field) {
    field.step(state.step());
    field("exp_avg", state.exp_avg());
    field("exp_avg_sq", state.exp_avg_sq());
    if (options.amsgrad()) field("max_exp_avg_sq", state.max_exp_avg_sq());
  }
};

struct RmspropFields {
  using Options = optim::RMSpropOptions;
  using State = optim::RMSpropParamState;

  static void of_group(Options& options, auto& field) {
    field("lr", options.lr());
    field("momentum", options.momentum());
    field("alpha", options.alpha());
    field("eps", options.eps());
    field("centered", options.centered());
    field("weight_decay", options.weight_decay());
    field.hint("capturable", false);
    field.hint("foreach", {});
    field.fixed("maximize", false);
    field.hint("differentiable", false);
  }

  static void of_state(State& state, const Options& options, auto& field) {
    field.step(state.step());
    field("square_avg", state.square_avg());
    if (options.momentum() > 0) field("momentum_buffer", state.momentum_buffer());
    if (options.centered()) field("grad_avg", state.grad_avg());
  }
};

struct AdagradFields {
  using Options = optim::AdagradOptions;
  using State = optim::AdagradParamState;

  static void of_group(Options& options, auto& field) {
    field("lr", options.lr());
    field("lr_decay", options.lr_decay());
    field("eps", options.eps());
    field("weight_decay", options.weight_decay());
    field("initial_accumulator_value", options.initial_accumulator_value());
    field.hint("foreach", {});
    field.fixed("maximize", false);
    field.hint("differentiable", false);
    field.hint("fused", {});
  }

  static void of_state(State& state, const Options& /*options*/, auto& field) {
    field.step(state.step());
    field("sum", state.sum());
  }
};

/// The first parameter holds the state of all, in tensors that have shapes of their own.
struct LbfgsFields {
  using Options = optim::LBFGSOptions;
  using State = optim::LBFGSParamState;

  static void of_group(Options& options, auto& field) {
    field("lr", options.lr());
    field("max_iter", options.max_iter());
    std::int64_t max_eval = options.max_eval().value_or(options.max_iter() * 5 / 4);
    field("max_eval", max_eval);
    options.max_eval(max_eval);
    field("tolerance_grad", options.tolerance_grad());
    field("tolerance_change", options.tolerance_change());
    field("history_size", options.history_size());
    field("line_search_fn", options.line_search_fn());
    field.fixed("maximize", false);
  }

  /// Without "al", which is scratch that both languages allocate when it is missing.
  static void of_state(State& state, const Options& options, auto& field) {
    field("func_evals", state.func_evals());
    field("n_iter", state.n_iter());
    if (state.n_iter() == 0) return;
    field.any_shape("d", state.d());
    field("t", state.t());
    field("old_dirs", state.old_dirs());
    field("old_stps", state.old_stps());
    field("ro", state.ro());
    field.any_shape("H_diag", state.H_diag());
    field.any_shape("prev_flat_grad", state.prev_flat_grad());
    field("prev_loss", state.prev_loss());

    // libtorch indexes these without checking.
    const auto length = std::ssize(state.ro());
    field.expect(std::ssize(state.old_dirs()) == length && std::ssize(state.old_stps()) == length &&
                     length <= options.history_size() && options.history_size() > 0,
                 "its histories differ in length, or are longer than history_size");
  }
};

/// Calls `body` with the fields of the optimizer's class.
auto with_fields(const optim::Optimizer& optimizer, const auto& body) {
  if (dynamic_cast<const optim::SGD*>(&optimizer)) return body(SgdFields{});
  if (dynamic_cast<const optim::Adam*>(&optimizer)) return body(AdamFields<false>{});
  if (dynamic_cast<const optim::AdamW*>(&optimizer)) return body(AdamFields<true>{});
  if (dynamic_cast<const optim::RMSprop*>(&optimizer)) return body(RmspropFields{});
  if (dynamic_cast<const optim::Adagrad*>(&optimizer)) return body(AdagradFields{});
  if (dynamic_cast<const optim::LBFGS*>(&optimizer)) return body(LbfgsFields{});
  throw InvalidArgumentError("the optimizer is a " + c10::demangle(typeid(optimizer).name()) +
                             ", which is not one of libtorch's; put its state in a Dict yourself");
}

}  // namespace tensorcas::libtorch
