// The progress of libtorch's schedulers, which have no public way to read or set it.

#include <torch/optim/schedulers/lr_scheduler.h>
#include <torch/optim/schedulers/reduce_on_plateau_scheduler.h>

#include <limits>

#include "tensorcas/display.h"
#include "tensorcas/torch.h"

namespace tensorcas::libtorch {
namespace {

using torch::optim::LRScheduler;
using Plateau = torch::optim::ReduceLROnPlateauScheduler;

struct Members {
  unsigned LRScheduler::*step_count;
  float Plateau::*best;
  int Plateau::*last_epoch;
  int Plateau::*bad_epochs;
  int Plateau::*cooldown;
};
Members members();

/// An explicit instantiation may name private members. This one hands them to members(), so a
/// libtorch that renames one fails to compile.
template <auto... kMembers>
struct Reveal {
  friend Members members() { return {kMembers...}; }
};
template struct Reveal<&LRScheduler::step_count_, &Plateau::best, &Plateau::last_epoch,
                       &Plateau::num_bad_epochs, &Plateau::cooldown_counter>;

[[noreturn]] void refuse_schedule(const char* key, const char* problem) {
  throw InvalidArgumentError(quote(key) + " " + problem + ", so the scheduler is unchanged; " +
                             "load the state that this class of scheduler saved");
}

Value number_in(const Value& state, const char* key) {
  const std::optional<Value> value =
      state.kind() == Value::Kind::kDict ? state.find(key) : std::nullopt;
  if (!value) refuse_schedule(key, "is missing");
  if (value->kind() != Value::Kind::kInteger && value->kind() != Value::Kind::kFloat) {
    refuse_schedule(key, "is not a number");
  }
  return *value;
}

int count_in(const Value& state, const char* key) {
  const Value value = number_in(state, key);
  if (value.kind() != Value::Kind::kInteger || value.integer() < 0 ||
      value.integer() > std::numeric_limits<int>::max()) {
    refuse_schedule(key, "is not a count");
  }
  return static_cast<int>(value.integer());
}

}  // namespace

Value state_dict(const LRScheduler& scheduler) {
  return Dict{{"last_epoch", scheduler.*members().step_count}};
}

void load_state_dict(LRScheduler& scheduler, const Value& state) {
  scheduler.*members().step_count = count_in(state, "last_epoch");
}

Value state_dict(const Plateau& scheduler) {
  return Dict{{"best", scheduler.*members().best},
              {"last_epoch", scheduler.*members().last_epoch},
              {"num_bad_epochs", scheduler.*members().bad_epochs},
              {"cooldown_counter", scheduler.*members().cooldown}};
}

void load_state_dict(Plateau& scheduler, const Value& state) {
  const auto best = static_cast<float>(number_in(state, "best").number());
  const int last_epoch = count_in(state, "last_epoch");
  const int bad_epochs = count_in(state, "num_bad_epochs");
  const int cooldown = count_in(state, "cooldown_counter");
  scheduler.*members().best = best;
  scheduler.*members().last_epoch = last_epoch;
  scheduler.*members().bad_epochs = bad_epochs;
  scheduler.*members().cooldown = cooldown;
}

}  // namespace tensorcas::libtorch
