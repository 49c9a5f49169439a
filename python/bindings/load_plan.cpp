#include "clients/structure/load_plan.h"

#include <algorithm>

#include "clients/structure/conversion.h"
#include "clients/structure/walk.h"
#include "python/bindings/casters.h"
#include "python/bindings/module.h"
#include "python/bindings/structure.h"
#include "tensorcas/display.h"

namespace tensorcas::python {
namespace {

using structure::Batch;
using structure::LoadPlan;
using structure::Target;

std::vector<std::optional<Node>> match_keys(LoadPlan& plan, const KeyPath& path, const Keys& wanted,
                                            const Node& saved) {
  const std::vector<structure::Child> children = structure::parts_of(saved.object);
  Keys keys(children.size());
  std::ranges::transform(children, keys.begin(), &structure::Child::key);
  std::vector<std::optional<Node>> nodes;
  for (const std::optional<std::size_t> at : plan.match(path, wanted, keys))
    nodes.push_back(at ? std::optional(Node{saved.owner, children[*at].value}) : std::nullopt);
  return nodes;
}

}  // namespace

void bind_load_plan(nb::module_& module) {
  nb::class_<Target>(module, "Target")
      .def(nb::init<>())
      .def(nb::init<Layout>())
      .def("__init__",
           [](Target* self, const Layout& layout, ConstBuffer storage, bool is_reachable) {
             new (self) Target{layout, writable(storage), is_reachable};
           });
  nb::class_<Batch::Copy>(module, "Copy")
      .def_ro("target", &Batch::Copy::transfer)
      .def_ro("layout", &Batch::Copy::layout, kCopy);
  nb::class_<Batch::Part>(module, "BatchPart")
      .def_ro("dimension", &Batch::Part::dimension)
      .def_ro("start", &Batch::Part::start);
  nb::class_<Batch>(module, "Batch")
      .def_ro("scratch_bytes", &Batch::scratch_bytes)
      .def_ro("copies", &Batch::copies, kCopy)
      .def_ro("part", &Batch::part, kCopy);
  nb::class_<LoadPlan>(module, "LoadPlan")
      .def(
          "__init__",
          [](LoadPlan* self, const std::string& name, bool strict, bool converts,
             std::optional<bool> casts, std::optional<bool> skips_resized) {
            new (self) LoadPlan(quote(name), {strict, converts, casts, skips_resized});
          },
          "name"_a, "strict"_a, "converts"_a, "casts"_a.none(), "skips_resized"_a.none())
      .def("match", match_keys, "path"_a, "wanted"_a, "saved"_a)
      .def("add_missing", &LoadPlan::add_missing, "path"_a, "tensor"_a.none())
      .def("add_target", &LoadPlan::add_target)
      .def("set_target", &LoadPlan::set_target)
      .def(
          "set_source",
          [](LoadPlan& self, std::size_t target, const Layout& layout,
             std::optional<Address> storage, std::optional<Box> box) {
            self.set_source(target, {layout, storage, std::move(box)});
          },
          "target"_a, "layout"_a, "storage"_a = nb::none(), "box"_a = nb::none())
      .def("add_problem", &LoadPlan::add_problem)
      .def("check", &LoadPlan::check, "advice"_a = "")
      .def("batches", &LoadPlan::batches)
      .def("missing_keys", &LoadPlan::missing_keys)
      .def("mismatched_keys", &LoadPlan::mismatched_keys)
      .def("unexpected_keys", &LoadPlan::unexpected_keys);
  module.def("is_floating",
             [](const std::string& dtype) { return structure::is_floating({dtype}); });
}

}  // namespace tensorcas::python
