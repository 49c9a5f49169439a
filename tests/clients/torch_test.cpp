#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/optim/schedulers/reduce_on_plateau_scheduler.h>
#include <torch/optim/schedulers/step_lr.h>

#include <cstdlib>

#include "clients/torch/memory.h"
#include "tensorcas/gpu.h"
#include "tests/clients/trainer.h"
#include "tests/cpp/support/fixtures.h"

namespace tensorcas::test {
namespace {

using libtorch::Dict;
using libtorch::List;
using libtorch::Value;

const char* const kOptimizers[] = {"SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "LBFGS"};

bool same(const Value& a, const Value& b);

bool same(const at::Tensor& a, const at::Tensor& b) {
  return a.dtype() == b.dtype() && a.device() == b.device() &&
         a.requires_grad() == b.requires_grad() && a.equal(b);
}

bool same(const Dict::value_type& a, const Dict::value_type& b) {
  return a.first == b.first && same(a.second, b.second);
}

template <class T>
bool all_same(const std::vector<T>& a, const std::vector<T>& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](const T& x, const T& y) { return same(x, y); });
}

bool same(const Value& a, const Value& b) {
  using enum Value::Kind;
  if (a.kind() != b.kind()) return false;
  // clang-format off
  switch (a.kind()) {
    case kBoolean: return a.boolean() == b.boolean();
    case kInteger: return a.integer() == b.integer();
    case kFloat:   return a.number() == b.number();
    case kText:    return a.text() == b.text();
    case kBytes:   return a.bytes() == b.bytes();
    case kTensor:  return same(a.tensor(), b.tensor());
    case kList:
    case kTuple:   return all_same(a.list(), b.list());
    case kDict:    return all_same(a.dict(), b.dict());
    default:       return true;
  }
  // clang-format on
}

/// A copy with the value at this path replaced.
Value edited(const Value& value, std::span<const libtorch::Key> path, const Value& replacement) {
  if (path.empty()) return replacement;
  const Value child = edited(value[path[0]], path.subspan(1), replacement);
  if (value.kind() == Value::Kind::kList) {
    List elements = value.list();
    elements[std::get<std::int64_t>(path[0])] = child;
    return elements;
  }
  Dict items = value.dict();
  for (auto& [key, item] : items) item = key == path[0] ? child : item;
  return items;
}

class Libtorch : public FolderTest {
 protected:
  Value round_trip(const Value& value, const libtorch::LoadOptions& options = {}) const {
    libtorch::save(store_, "a", value);
    return libtorch::load(store_, "a", options);
  }

  /// Stops after each of the first steps, while the optimizers' state is still taking shape.
  void expect_exact_resumes(c10::Device device) const {
    for (const char* optimizer : kOptimizers) {
      for (const int stop : {0, 1, 2, 6}) {
        Trainer unbroken(optimizer, /*is_tuned=*/true, device);
        unbroken.train(stop);
        libtorch::save_async(store_, "stop", unbroken.checkpoint());
        unbroken.train(4);
        const Value expected = unbroken.checkpoint();

        Trainer resumed(optimizer, /*is_tuned=*/false, device);
        resumed.resume(store_, "stop");
        resumed.train(4);
        EXPECT_TRUE(same(resumed.checkpoint(), expected)) << optimizer << " from step " << stop;
      }
    }
  }

  Store store_{folder_};
};

TEST_F(Libtorch, ValuesSayWhatIsWrongWithTheirUse) {
  const Value value = Dict{{"step", 3}, {"sizes", List{1.5}}};
  EXPECT_EQ(value["step"].number(), 3);
  EXPECT_FALSE(value["sizes"].find(1));
  EXPECT_EQ(Value(at::Tensor()).kind(), Value::Kind::kNone);
  EXPECT_ERROR(value["stpe"], NotFoundError, "did you mean 'step'?");
  EXPECT_ERROR(value["sizes"][0].integer(), InvalidArgumentError, "an integer, but found a float");
  EXPECT_ERROR(Value(Dict{{1, 1}, {1, 2}}), InvalidArgumentError, "'1' twice");
  EXPECT_ERROR(Value(~0UL), InvalidArgumentError, "too large");
}

TEST_F(Libtorch, EveryKindOfValueAndTensorRoundTrips) {
  const at::Tensor complex = at::randn({3}, at::kComplexFloat);
  List tensors = {at::randn({}),
                  at::randn({0, 3}),
                  at::randn({2, 3}).t(),
                  at::randn({3}).expand({2, 3}),
                  at::randn({2}).requires_grad_(),
                  complex.conj(),
                  complex._neg_view()};
  for (const at::ScalarType type : {at::kBool, at::kByte, at::kLong, at::kHalf, at::kBFloat16,
                                    at::kDouble, at::kFloat8_e4m3fn}) {
    tensors.emplace_back(at::arange(5).to(type));
  }
  const Value value = Dict{{"plain", Value::tuple({{}, true, -7, 0.1, "é", Bytes(3)})},
                           {7, Dict{{"empty", List{}}, {"", Dict{}}}},
                           {"tensors", tensors}};
  const Value loaded = round_trip(value);
  EXPECT_TRUE(same(loaded, value));
  EXPECT_THAT(loaded["tensors"][2].tensor().strides(), ElementsAre(1, 3));
  EXPECT_EQ(store_.info("a").entries[2].key, (KeyPath{"tensors", 2}));
  EXPECT_TRUE(same(round_trip(complex).tensor(), complex));
}

TEST_F(Libtorch, OnlyTensorsThatSharedMemoryShareItAgain) {
  const at::Tensor base = at::arange(1000.0);
  const at::Tensor part = base.slice(0, 500, 510);
  const Value loaded = round_trip(List{part, part, part.slice(0, 4), part.clone()});
  EXPECT_TRUE(loaded[0].tensor().is_same(loaded[1].tensor()));
  EXPECT_LT(loaded[0].tensor().storage().nbytes(), base.nbytes());
  loaded[0].tensor().zero_();
  EXPECT_TRUE(same(loaded[2].tensor(), at::zeros({6})));
  EXPECT_TRUE(same(loaded[3].tensor(), part));
}

TEST_F(Libtorch, SavesRefuseWhatTheyCannotStoreByItsKey) {
  const auto save = [&](const Value& value) {
    libtorch::save(store_, "a", Dict{{"x", List{0, value}}});
  };
  const at::Tensor freed = at::randn({4});
  freed.storage().set_nbytes(0);
  EXPECT_ERROR(save(at::randn({2}).to_sparse()), InvalidArgumentError, "'x/1': it is a sparse");
  EXPECT_ERROR(save(at::zeros({2}, at::kMeta)), InvalidArgumentError, "'x/1': it is a meta");
  EXPECT_ERROR(save(freed), InvalidArgumentError, "'x/1': it reaches past its storage");
  EXPECT_ERROR(save("\xff"), InvalidArgumentError, "'x/1': the text '\\xff' is not UTF-8");
  Value deep;
  for (int i = 0; i < 1000; ++i) deep = List{deep};
  EXPECT_ERROR(save(deep), LimitError, "flatter");
  EXPECT_THAT(store_.names(), IsEmpty());
}

TEST_F(Libtorch, SavesPassOnTheirParentAndMeta) {
  const at::Tensor weights = at::randn({1 << 16});
  const auto nudge_and_save = [&](const char* name, const SaveOptions& options) {
    weights.view(at::kInt).add_(1);
    return libtorch::save_async(store_, name, weights, options).get().stored_bytes;
  };
  const std::uint64_t whole = nudge_and_save("base/0", {});
  EXPECT_LT(nudge_and_save("other/0", {.meta = R"({"loss":1.5})", .parent = "base/0"}), whole / 2);
  EXPECT_TRUE(same(libtorch::load(store_, "other/0").tensor(), weights));
  EXPECT_GT(nudge_and_save("base/1", {.parent = ""}), whole / 2);
  EXPECT_EQ(store_.info("other/0").record.meta, R"({"loss":1.5})");

  const Bytes structure(1);
  EXPECT_ERROR(libtorch::save(store_, "a", 1, {.structure = structure}), InvalidArgumentError,
               "leave SaveOptions::structure empty");
}

TEST_F(Libtorch, StructuresThatAreDamagedAreRefusedByName) {
  const auto load = [&](std::string_view pickle) {
    store_.save("a", {}, {.structure = std::as_bytes(std::span(pickle))});
    libtorch::load(store_, "a");
  };
  EXPECT_ERROR(load("\x80\x04K\x01Q."), CorruptError, "'a' is damaged: it refers to a tensor");
  EXPECT_ERROR(load("\x80\x04]"), CorruptError,
               "structure of 'a' is damaged: a pickle is malformed");
  EXPECT_ERROR(load("{}"), CorruptError, "structure of 'a' is damaged: a pickle uses opcode 123");
  EXPECT_ERROR(load("\x80\x04"
                    "cos\nabort\n)R."),
               FormatError, "needs 'os.abort'");
  // Python would take the items from the argument, so an empty dict would be a wrong answer.
  EXPECT_ERROR(load("\x80\x04"
                    "ccollections\nOrderedDict\n(K\x01K\x02\x86l\x85R."),
               FormatError, "needs 'collections.OrderedDict'");
}

TEST_F(Libtorch, LoadsTakeAKeyAndADevice) {
  const Value value = Dict{{"model", List{at::randn({2})}}};
  EXPECT_TRUE(same(round_trip(value, {.key = {"model", 0}}), value["model"][0]));
  EXPECT_TRUE(round_trip(value, {.device = c10::kMeta})["model"][0].tensor().is_meta());
  EXPECT_ERROR(round_trip(value, {.key = {"modle"}}), NotFoundError, "did you mean 'model'?");
  EXPECT_ERROR(round_trip(value, {.device = c10::Device("cuda:99")}), DeviceError, "'cuda:99'");
  EXPECT_ERROR(libtorch::rng_state(c10::Device("cuda:99")), DeviceError, "'cuda:99'");
  EXPECT_ERROR(libtorch::set_rng_state(at::zeros({3})), InvalidArgumentError, "rng_state()");
}

TEST_F(Libtorch, SnapshotsOfTheCoreLoadAsDictsOnTheirDevice) {
  const std::vector<float> numbers = {0, 1, 2};
  TensorToSave tensor{{"model", 5},
                      {Layout::contiguous({"float32", 4}, {3}), {numbers.data(), 12}}};
  const auto load = [&](const libtorch::LoadOptions& options = {}) {
    store_.save("a", {&tensor, 1});
    return libtorch::load(store_, "a", options);
  };
  const Value expected = Dict{{"model", Dict{{5, at::arange(3.0)}}}};
  EXPECT_TRUE(same(load(), expected));

  tensor.device = "cuda:99";
  EXPECT_ERROR(load(), DeviceError, "saved on 'cuda:99', but this process has");
  EXPECT_TRUE(same(load({.device = c10::kCPU}), expected));
  tensor.device = "abacus";
  EXPECT_ERROR(load(), DeviceError, "does not know that device");

  tensor = {{}, {Layout::contiguous({"float32", 4}, {2}), {numbers.data(), 12}}};
  EXPECT_TRUE(same(load(), List{at::arange(2.0)}));
  tensor.tensor.layout.dtype.name = "posit32";
  EXPECT_ERROR(load(), FormatError, "'posit32'");
}

TEST_F(Libtorch, ModulesAreOverwrittenWhereTheyAre) {
  const auto tensors = [](const at::Tensor& matrix) -> Dict {
    const at::Tensor tied = at::randn({4}).requires_grad_();
    return {{"in", tied},
            {"out", tied},
            {"matrix", matrix},
            {"expanded", at::randn({3}).expand({2, 3})},
            {"empty", at::randn({0})}};
  };
  const Value saved = libtorch::state_dict(*module_of(tensors(at::randn({2, 3}))));
  libtorch::save(store_, "a", saved);

  for (const bool from_store : {true, false}) {
    const Value targets = tensors(at::randn({3, 2}).t());
    const at::Tensor tied = targets["in"].tensor();
    const at::Tensor loss = tied.square().sum();
    const void* memory = tied.const_data_ptr();
    const auto module = module_of(targets.dict());
    from_store ? libtorch::load_into(store_, "a", *module)
               : libtorch::load_state_dict(*module, saved);

    EXPECT_TRUE(same(libtorch::state_dict(*module), saved));
    EXPECT_EQ(tied.const_data_ptr(), memory);
    EXPECT_ERROR(loss.backward(), c10::Error, "modified by an inplace operation");
  }
}

TEST_F(Libtorch, TensorsThatOverlapAreOverwrittenInOrder) {
  const Value saved = Dict{{"a", at::randn({2, 2}).t()},
                           {"b", at::randn({2, 2})},
                           {"c", at::randn({3})},
                           {"d", at::randn({2})}};
  libtorch::save(store_, "a", saved);
  const auto load = [&](bool from_store) {
    const at::Tensor flat = at::zeros({6});
    const at::Tensor tied = flat.slice(0, 0, 4).view({2, 2});
    const auto module = module_of(
        {{"a", tied}, {"b", tied}, {"c", flat.slice(0, 3, 6)}, {"d", flat.slice(0, 2, 4)}});
    from_store ? libtorch::load_into(store_, "a", *module)
               : libtorch::load_state_dict(*module, saved);
    return flat;
  };
  EXPECT_TRUE(load(true).equal(load(false)));
}

TEST_F(Libtorch, ModulesMadeInInferenceModeLoadOutsideIt) {
  const Value saved = Dict{{"a", at::randn({2})}, {"b", at::randn({2, 3})}};
  libtorch::save(store_, "a", saved);
  const auto module = [] {
    const c10::InferenceMode inference;
    return module_of({{"a", at::zeros({2})}, {"b", at::zeros({3, 2}).t()}});
  }();
  libtorch::load_into(store_, "a", *module);
  EXPECT_TRUE(same(libtorch::state_dict(*module), saved));
}

TEST_F(Libtorch, ModulesThatDoNotFitAreLeftAlone) {
  const at::Tensor fits = at::zeros({2});
  libtorch::save(store_, "a", Dict{{"fits", at::randn({2})}, {"x", at::randn({2})}, {"n", 1}});
  const auto load = [&](const char* key, const at::Tensor& tensor, bool strict = false) {
    const auto module = module_of({{"fits", fits}, {key, tensor}});
    return libtorch::load_into(store_, "a", *module, {.strict = strict});
  };
  const auto refuses = [&](const char* key, const at::Tensor& tensor, const char* problem) {
    EXPECT_ERROR(load(key, tensor, /*strict=*/true), InvalidArgumentError, problem);
  };
  refuses("x", at::zeros({3}), "'x' has shape (3,), but was saved with (2,)");
  refuses("x", at::zeros({2}, at::kHalf), "'x' has dtype float16, but was saved with float32");
  refuses("x", at::zeros({1}).expand({2}), "'x' is expanded");
  refuses("x", at::zeros({2}, at::kMeta), "'x' is a meta tensor");
  refuses("n", at::zeros({}), "'n' was not saved as a dense tensor");
  refuses("y", at::zeros({2}), "'y' was not saved\n  'x' is not in the target");
  EXPECT_FALSE(fits.any().item<bool>());

  const libtorch::LoadIntoResult keys = load("y", at::zeros({2}));
  EXPECT_THAT(keys.missing_keys, ElementsAre("y"));
  EXPECT_THAT(keys.unexpected_keys, ElementsAre("x", "n"));
  EXPECT_TRUE(fits.any().item<bool>());

  EXPECT_THAT(load("tied", fits).missing_keys, IsEmpty());
  EXPECT_ERROR(libtorch::load_into(store_, "a", *module_of({{"y", fits}}), {.strict = false}),
               InvalidArgumentError, "none of the target's tensors, such as 'y'");
}

TEST_F(Libtorch, EveryOptimizerResumesBitForBit) { expect_exact_resumes(c10::kCPU); }

TEST_F(Libtorch, OptimizersThatDoNotFitAreLeftAlone) {
  const auto refuses = [](const char* from, const char* into, const KeyPath& key,
                          const Value& replacement, const char* problem) {
    Trainer source(from, /*is_tuned=*/true);
    source.train(3);
    Value state = libtorch::state_dict(source.optimizer());
    if (!key.empty()) state = edited(state, key, replacement);
    const Trainer target(into, /*is_tuned=*/false);
    const Value before = libtorch::state_dict(target.optimizer());
    EXPECT_ERROR(libtorch::load_state_dict(target.optimizer(), state), InvalidArgumentError,
                 problem);
    EXPECT_TRUE(same(libtorch::state_dict(target.optimizer()), before)) << problem;
  };
  refuses("SGD", "Adam", {}, {}, "'param_groups/0/betas' does not fit");
  refuses("AdamW", "Adam", {}, {}, "decoupled_weight_decay");
  refuses("Adam", "LBFGS", {}, {}, "2 parameter groups, not 1");
  refuses("SGD", "SGD", {"param_groups", 1, "maximize"}, true, "'param_groups/1/maximize'");
  refuses("SGD", "SGD", {"param_groups", 1, "params"}, List{3}, "1 parameters, not 2");
  refuses("SGD", "SGD", {"param_groups", 1, "lr"}, "fast", "a float, but found text");
  refuses("Adam", "Adam", {"state", 4, "exp_avg"}, at::zeros({9}), "shape [9]");
  refuses("Adam", "Adam", {"state", 4, "step"}, -1, "not a count");
  refuses("LBFGS", "LBFGS", {"state", 0, "ro"}, List{}, "histories differ");
  EXPECT_ERROR(libtorch::state_dict(*custom_optimizer()), InvalidArgumentError, "Lion");
}

TEST_F(Libtorch, OptimizersTakeTheKeysThatDcpTurnedIntoText) {
  Trainer source("Adam", /*is_tuned=*/true);
  source.train(2);
  const Value state = libtorch::state_dict(source.optimizer());
  Dict moments = state["state"].dict();
  for (auto& [key, item] : moments) key = std::to_string(std::get<std::int64_t>(key));

  const Trainer target("Adam", /*is_tuned=*/false);
  libtorch::load_state_dict(target.optimizer(), edited(state, KeyPath{"state"}, moments));
  EXPECT_TRUE(same(libtorch::state_dict(target.optimizer()), state));
  libtorch::load_state_dict(target.optimizer(), Dict{{"param_groups", state["param_groups"]}});
  EXPECT_THAT(target.optimizer().state(), IsEmpty());
}

TEST_F(Libtorch, SchedulersResumeWhereTheyStopped) {
  using Plateau = torch::optim::ReduceLROnPlateauScheduler;
  const auto rates = [&](int restart_every) {
    const Trainer trainer("SGD", /*is_tuned=*/true);
    std::optional<torch::optim::StepLR> steps;
    std::optional<Plateau> plateau;
    std::vector<double> seen;
    for (int epoch = 0; epoch < 12; ++epoch) {
      if (epoch % restart_every == 0) {
        steps.emplace(trainer.optimizer(), 3, 0.5);
        plateau.emplace(trainer.optimizer(), Plateau::min, 0.7, 2, 1e-4, Plateau::rel, 2);
        if (epoch > 0) {
          const Value saved = libtorch::load(store_, "a");
          libtorch::load_state_dict(*steps, saved[0]);
          libtorch::load_state_dict(*plateau, saved[1]);
        }
      }
      steps->step();
      plateau->step(1);
      libtorch::save(store_, "a",
                     List{libtorch::state_dict(*steps), libtorch::state_dict(*plateau)});
      seen.push_back(trainer.optimizer().param_groups()[0].options().get_lr());
    }
    EXPECT_ERROR(libtorch::load_state_dict(*plateau, libtorch::state_dict(*steps)),
                 InvalidArgumentError, "'best' is missing");
    return seen;
  };
  EXPECT_EQ(rates(2), rates(100));
}

TEST_F(Libtorch, OptimizersCopyTheStateThatTheyLoad) {
  Trainer trainer("Adagrad", /*is_tuned=*/true);
  trainer.train(1);
  const Value state = round_trip(libtorch::state_dict(trainer.optimizer()));
  libtorch::load_state_dict(trainer.optimizer(), state);
  trainer.train(1);
  EXPECT_TRUE(same(state, libtorch::load(store_, "a")));

  libtorch::load_state_dict(trainer.optimizer(), edited(state, KeyPath{"state"}, Dict{}));
  trainer.train(1);
  EXPECT_EQ(libtorch::state_dict(trainer.optimizer())["state"][0]["step"].tensor().item<int>(), 1);
}

/// Skips without a GPU, or fails if TENSORCAS_REQUIRE_GPU is set.
class Cuda : public Libtorch {
 protected:
  void SetUp() override {
    if (cuda_device_count() > 0 && c10::impl::hasDeviceGuardImpl(c10::kCUDA)) {
      ASSERT_EQ(why_no_kernels(Device::cuda(0)), "") << "the test would pass through the host";
      return;
    }
    ASSERT_EQ(std::getenv("TENSORCAS_REQUIRE_GPU"), nullptr) << "there is no usable GPU";
    GTEST_SKIP() << "there is no GPU, or no CUDA in tensorcas or libtorch";
  }

  /// Gives the current stream work for a while, which the stand-in does not need.
  void delay() const {
    if (std::getenv("STAND_IN_BUILD") != nullptr) return;
    const at::Tensor matrix = at::ones({4096, 4096}, gpu_);
    for (int i = 0; i < 20; ++i) matrix.mm(matrix);
  }

  const c10::Device gpu_{c10::kCUDA, 0};
};

TEST_F(Cuda, EveryOptimizerResumesBitForBit) { expect_exact_resumes(gpu_); }

TEST_F(Cuda, TensorsReturnToTheirDeviceOrGoWhereTheyAreSent) {
  const at::Tensor tensor = at::randn({300, 1000}, gpu_);
  const Value value = List{tensor, tensor.t(), tensor.cpu()};
  const Value loaded = round_trip(value);
  EXPECT_TRUE(same(loaded, value));
  EXPECT_TRUE(loaded[0].tensor().is_alias_of(loaded[1].tensor()));
  EXPECT_TRUE(same(round_trip(value, {.device = c10::kCPU})[0], value[2]));
  EXPECT_TRUE(same(round_trip(value, {.device = c10::kCUDA})[2], value[0]));
}

TEST_F(Cuda, ScratchMemoryIsNullWhenThereIsTooLittle) {
  const Hooks hooks = libtorch::with_torch_hooks({});
  EXPECT_EQ(hooks.allocate(std::uint64_t{1} << 44, Device::cuda(0), {}), nullptr);
  EXPECT_NE(hooks.allocate(kMiB, Device::cuda(0), {}), nullptr);
}

TEST_F(Cuda, TensorsMayBeFreedWhileTheirSaveIsStagedOnTheDevice) {
  const Store store(folder_, {.device_budget = 256 * kMiB});
  at::Tensor tensor = at::randn({1 << 22}, gpu_);
  const at::Tensor expected = tensor.clone();
  const PendingSave pending = libtorch::save_async(store, "a", tensor);
  tensor.reset();
  tensor = at::zeros({1 << 22}, gpu_);  // The caching allocator hands out the same memory.
  pending.get();
  EXPECT_TRUE(same(libtorch::load(store, "a").tensor(), expected));
}

TEST_F(Cuda, MemoryOfAnotherOwnerMayBeReusedAfterAnAsynchronousSave) {
  const at::Tensor owner = at::randn({1 << 20}, gpu_);
  const at::Tensor expected = owner.cpu();
  const c10::impl::VirtualGuardImpl cuda(c10::kCUDA);
  {
    const c10::StreamGuard side_stream(cuda.getStreamFromGlobalPool(gpu_));
    libtorch::save_async(store_, "a", at::from_blob(owner.data_ptr(), {1 << 20}, owner.options()));
    EXPECT_TRUE(cuda.getStream(gpu_).query());
  }
  owner.zero_().cpu();
  EXPECT_TRUE(same(libtorch::load(store_, "a", {.device = c10::kCPU}).tensor(), expected));
}

TEST_F(Cuda, ACopyToPinnedMemoryArrivesBeforeASaveOrALoad) {
  const at::Tensor pinned = at::zeros({1000}).pin_memory();
  const auto send = [&](float number) {
    delay();
    pinned.copy_(at::full({1000}, number, gpu_), /*non_blocking=*/true);
  };
  send(1);
  libtorch::save(store_, "a", Dict{{"x", pinned}});
  send(2);
  libtorch::load_into(store_, "a", *module_of({{"x", pinned}}));
  c10::impl::VirtualGuardImpl(c10::kCUDA).getStream(gpu_).synchronize();
  EXPECT_TRUE(pinned.eq(1).all().item<bool>());
}

TEST_F(Cuda, WithoutScratchMemoryTensorsPassThroughPyTorchsCopies) {
  const Hooks full{.allocate = [](auto... /*request*/) { return std::shared_ptr<void>(); }};
  const at::Tensor tensor = at::randn({1 << 18}, gpu_);
  for (const char* name : {"a", "b"}) {
    const PendingSave pending = libtorch::save_async(store_, name, tensor, {.hooks = full});
    EXPECT_EQ(pending.get().downloaded_bytes, tensor.nbytes());
  }
  EXPECT_TRUE(same(libtorch::load(store_, "b", {.hooks = full}).tensor(), tensor));
}

TEST_F(Cuda, SavesAndLoadsAreOrderedOnTheCurrentStream) {
  const at::Tensor tensor = at::zeros({1 << 22}, gpu_);
  const c10::impl::VirtualGuardImpl cuda(c10::kCUDA);
  cuda.getStream(gpu_).synchronize();
  const c10::StreamGuard side_stream(cuda.getStreamFromGlobalPool(gpu_));
  const auto fill_later = [&](float number) {
    delay();
    tensor.fill_(number);
  };

  fill_later(1);
  const PendingSave pending = libtorch::save_async(store_, "a", Dict{{"x", tensor}});
  fill_later(2);
  pending.get();
  fill_later(3);
  libtorch::load_into(store_, "a", *module_of({{"x", tensor}}));
  EXPECT_TRUE(tensor.eq(1).all().item<bool>());
}

}  // namespace
}  // namespace tensorcas::test
