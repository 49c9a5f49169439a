#include "python/bindings/structure.h"

#include <algorithm>

#include "clients/structure/load_plan.h"
#include "clients/structure/tensor_index.h"
#include "clients/structure/walk.h"
#include "python/bindings/casters.h"
#include "python/bindings/gil.h"
#include "python/bindings/module.h"

namespace tensorcas::python {
namespace {

using structure::Excerpt;
using structure::Key;
using structure::Structure;
using structure::TensorIndex;

nb::typed<nb::dict, Key, Node> by_key(const Node& parent,
                                      const std::vector<structure::Child>& children) {
  nb::dict nodes;
  for (const auto& child : children) nodes[nb::cast(child.key)] = Node{parent.owner, child.value};
  return nodes;
}

}  // namespace

void bind_structure(nb::module_& module) {
  using pickle::as;
  nb::class_<Node>(module, "Node", "An object in a snapshot's structure, as inert data.")
      .def("children",
           [](const Node& self) { return by_key(self, structure::parts_of(self.object)); })
      .def("attributes",
           [](const Node& self) {
             const auto* call = as<pickle::Call>(self.object);
             const bool has_state = call != nullptr && call->state != nullptr;
             return by_key(self, has_state ? structure::attributes_in(call->state)
                                           : std::vector<structure::Child>{});
           })
      .def("is_dict", [](const Node& self) { return structure::dict_in(self.object) != nullptr; })
      .def("is_list", [](const Node& self) { return as<pickle::List>(self.object) != nullptr; })
      .def("integer",
           [](const Node& self) {
             const auto* integer = as<std::int64_t>(self.object);
             return integer != nullptr ? std::optional(*integer) : std::nullopt;
           })
      .def("tensor_entry",
           [](const Node& self) {
             const auto reference = structure::reference_in(self.object);
             return reference && reference->is_tensor() ? std::optional(reference->entry)
                                                        : std::nullopt;
           })
      .def("advice_for", [](const Node& self, const Keys& wanted) {
        return structure::advice_for_other_keys(wanted, self.object);
      });
  nb::class_<Excerpt>(module, "Excerpt")
      .def_ro("pickle", &Excerpt::pickle)
      .def_ro("globals", &Excerpt::globals)
      .def_prop_ro("tensors", [](const Excerpt& self) { return in_order(self.tensors); })
      .def_prop_ro("arrays", [](const Excerpt& self) { return in_order(self.arrays); });
  nb::class_<Structure>(module, "Structure")
      .def("at",
           [](const std::shared_ptr<Structure>& self, const KeyPath& key) {
             return Node{self, self->at(key)};
           })
      .def("select",
           [](Structure& self, const std::vector<KeyPath>& keys) { return self.select(keys); })
      .def("as_state_dict",
           [](Structure& self, const Node& node) {
             return Node{node.owner, self.as_state_dict(node.object)};
           })
      .def("with_keys_for",
           [](Structure& self, const Node& node, const Keys& wanted,
              const structure::KeyRules& rules) {
             return Node{node.owner, self.with_keys_for(node.object, wanted, rules)};
           })
      .def("list_of", [](Structure& self, const std::vector<Node>& nodes) {
        std::vector<pickle::Ref> objects(nodes.size());
        std::ranges::transform(nodes, objects.begin(), &Node::object);
        return self.list_of(objects);
      });
  nb::class_<TensorIndex>(module, "TensorIndex")
      .def("keys", &TensorIndex::keys)
      .def("entries", &TensorIndex::entries)
      .def("entry_of", &TensorIndex::entry_of);
  module.def("unwrapped_keys", structure::unwrapped_keys);
  module.def(
      "globals_in", [](const Bytes& pickle) { return structure::globals_in(pickle); }, NoGil());
}

}  // namespace tensorcas::python
