// The progress of libtorch's schedulers, which have no public way to read or set it.

#include <torch/optim/schedulers/lr_scheduler.h>
#include <torch/optim/schedulers/reduce_on_plateau_scheduler.h>

#include <limits>

#include "clients/torch/keys.h"
#include "tensorcas/torch.h"

namespace tensorcas::libtorch {
namespace {

using torch::optim::LRScheduler;
using Plateau = torch::optim::ReduceLROnPlateauScheduler;

/// An explicit instantiation may name a private member. This one hands it to member_of(Tag), so a
/// libtorch that renames the member fails to compile.
template <class Tag, auto kMember>
struct Reveal {
  friend typename Tag::Pointer member_of(Tag /*tag*/) { return kMember; }
};

struct StepCount {
  using Pointer = unsigned LRScheduler::*;
  friend Pointer member_of(StepCount);
};
struct Best {
  using Pointer = float Plateau::*;
  friend Pointer member_of(Best);
};
struct LastEpoch {
  using Pointer = int Plateau::*;
  friend Pointer member_of(LastEpoch);
};
struct BadEpochs {
  using Pointer = int Plateau::*;
  friend Pointer member_of(BadEpochs);
};
struct Cooldown {
  using Pointer = int Plateau::*;
  friend Pointer member_of(Cooldown);
};

template struct Reveal<StepCount, &LRScheduler::step_count_>;
template struct Reveal<Best, &Plateau::best>;
template struct Reveal<LastEpoch, &Plateau::last_epoch>;
template struct Reveal<BadEpochs, &Plateau::num_bad_epochs>;
template struct Reveal<Cooldown, &Plateau::cooldown_counter>;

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
  return Dict{{"last_epoch", scheduler.*member_of(StepCount{})}};
}

void load_state_dict(LRScheduler& scheduler, const Value& state) {
  scheduler.*member_of(StepCount{}) = count_in(state, "last_epoch");
}

Value state_dict(const Plateau& scheduler) {
  return Dict{{"best", scheduler.*member_of(Best{})},
              {"last_epoch", scheduler.*member_of(LastEpoch{})},
              {"num_bad_epochs", scheduler.*member_of(BadEpochs{})},
              {"cooldown_counter", scheduler.*member_of(Cooldown{})}};
}

void load_state_dict(Plateau& scheduler, const Value& state) {
  const auto best = static_cast<float>(number_in(state, "best").number());
  const int last_epoch = count_in(state, "last_epoch");
  const int bad_epochs = count_in(state, "num_bad_epochs");
  const int cooldown = count_in(state, "cooldown_counter");
  scheduler.*member_of(Best{}) = best;
  scheduler.*member_of(LastEpoch{}) = last_epoch;
  scheduler.*member_of(BadEpochs{}) = bad_epochs;
  scheduler.*member_of(Cooldown{}) = cooldown;
}

}  // namespace tensorcas::libtorch
