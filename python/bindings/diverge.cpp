#include "tensorcas/diverge.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>

#include "python/bindings/casters.h"
#include "python/bindings/gil.h"
#include "python/bindings/hooks.h"
#include "python/bindings/module.h"
#include "support/text.h"
#include "tensorcas/replicas.h"

namespace tensorcas::python {
namespace {

std::optional<std::string> cause_name(capture::Cause cause) {
  return cause == capture::Cause::kNone ? std::nullopt : std::optional<std::string>(name_of(cause));
}

}  // namespace

TENSORCAS_DATACLASS(capture::DifferingTensor, _divergences, DifferingTensor, FIELD(key),
                    "role"_a = name_of(it.role), FIELD(rank), FIELD(only_in));
TENSORCAS_DATACLASS(capture::StepDivergence, _divergences, StepDivergence,
                    "cause"_a = cause_name(it.cause), FIELD(step), FIELD(last_agreed),
                    FIELD(agreed_steps), FIELD(tensors), FIELD(text));
TENSORCAS_DATACLASS(capture::OpDivergence, _divergences, FoundOp, "cause"_a = cause_name(it.cause),
                    "positions"_a = it.ops, FIELD(input), FIELD(text));
TENSORCAS_DATACLASS(capture::OddReplica, _divergences, OddReplica, FIELD(key), FIELD(ranks),
                    FIELD(has_majority));

namespace {

void bind_fingerprints(nb::module_& module) {
  using capture::Role;
  nb::enum_<Role>(module, "Role")
      .value("RANDOM", Role::kRandom)
      .value("DATA", Role::kData)
      .value("SETTING", Role::kSetting)
      .value("RESULT", Role::kResult)
      .value("GRADIENT", Role::kGradient)
      .value("WEIGHT", Role::kWeight)
      .value("OPTIMIZER", Role::kOptimizer)
      .value("OTHER", Role::kOther);
  module.def(
      "fingerprint",
      [](const Store& store, const std::string& name, const std::vector<std::string>& keys,
         const std::vector<ConstTensor>& tensors, const std::vector<std::optional<Role>>& roles,
         const std::string& environment) {
        std::vector<capture::KeyedTensor> keyed;
        for (std::size_t i = 0; i < keys.size(); ++i)
          keyed.push_back({keys[i], tensors.at(i), roles.at(i)});
        capture::fingerprint(store, name, keyed, {environment, python_hooks()});
      },
      NoGil());
  module.def(
      "wait_for_fingerprints", [] { capture::wait_for_fingerprints(python_hooks()); }, NoGil());
  module.def("take_fingerprint_failures", capture::take_fingerprint_failures, NoGil());
  module.def("fingerprints_of", capture::fingerprints_of, NoGil());
  module.def("remove_fingerprints", capture::remove_fingerprints, NoGil());
}

void bind_replicas(nb::module_& module) {
  using capture::ReplicaCheck;
  nb::class_<ReplicaCheck>(module, "ReplicaCheck")
      .def(
          "__init__",
          [](ReplicaCheck* self, const std::vector<std::string>& keys,
             const std::vector<ConstTensor>& tensors, const std::vector<std::uint32_t>& set_of_each,
             std::vector<capture::Ranks> sets, std::uint32_t rank) {
            std::vector<capture::Replica> replicas;
            for (std::size_t i = 0; i < keys.size(); ++i)
              replicas.push_back({keys[i], tensors.at(i), set_of_each.at(i)});
            const WithoutGil no_gil;
            new (self) ReplicaCheck(replicas, std::move(sets), rank, python_hooks());
          })
      .def("checksum", &ReplicaCheck::checksum)
      .def_static("all_agree", &ReplicaCheck::all_agree)
      .def("listing", &ReplicaCheck::listing)
      .def_static("compare", [](const std::vector<Bytes>& listings) {
        const std::vector<capture::OddReplica> odd = ReplicaCheck::compare(listings);
        return std::pair(odd, capture::describe(odd));
      });
}

void bind_comparisons(nb::module_& module) {
  using capture::Operand;
  using capture::Operands;
  nb::class_<capture::RunInStore>(module, "RunInStore").def(nb::init<Store, std::string>());
  module.def("are_traces", capture::are_traces, NoGil());
  module.def(
      "find_diverging_step",
      [](const capture::RunInStore& first, const capture::RunInStore& second) {
        return find_diverging_step(first, second, python_hooks());
      },
      NoGil());
  module.def("find_diverging_op", capture::find_diverging_op, NoGil());
  nb::class_<Operand>(module, "Operand")
      .def_ro("value", &Operand::value)
      .def_ro("is_exact", &Operand::is_exact)
      .def_prop_ro("digest", [](const Operand& self) {
        const bool is_known = self.digest != capture::ShortDigest{};
        return is_known ? to_hex(std::as_bytes(std::span(self.digest))) : "";
      });
  nb::class_<Operands>(module, "Operands")
      .def_ro("reads", &Operands::reads, kCopy)
      .def_ro("effects", &Operands::effects, kCopy)
      .def_ro("threads", &Operands::threads);
  module.def("operands_of", capture::operands_of);
  module.def("check_has_digests", capture::check_has_digests);
}

}  // namespace

void bind_diverge(nb::module_& module) {
  bind_fingerprints(module);
  bind_replicas(module);
  bind_comparisons(module);
}

}  // namespace tensorcas::python
