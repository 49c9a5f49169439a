#include "python/bindings/module.h"

#include "python/bindings/casters.h"
#include "python/bindings/gil.h"
#include "python/bindings/hooks.h"
#include "python/bindings/tensors_to_save.h"

namespace tensorcas::python {
namespace {

void make_shard(ShardToSave* self, KeyPath key, const Layout& layout,
                std::vector<std::int64_t> shape, Box box, ConstBuffer values) {
  // Whichever GPU a rank had means nothing to a process that loads the whole.
  new (self)
      ShardToSave{std::move(key), layout.dtype, std::move(shape), std::move(box), values, "cpu"};
}

std::shared_ptr<Part> make_part(const Store& store, const std::string& name,
                                const std::vector<ShardToSave>& shards,
                                const std::optional<std::string>& parent, bool verify,
                                bool staged) {
  const WithoutGil no_gil;
  const SaveOptions options{.parent = parent, .hooks = python_hooks(), .verify = verify};
  return make_destroyed_without_gil<Part>(staged ? store.stage_part(name, shards, options)
                                                 : store.save_part(name, shards, options));
}

SaveResult join_parts(const Store& store, const std::string& name,
                      const std::vector<Bytes>& receipts, std::vector<KeyPath> order,
                      const TensorsToSave& tensors, const Bytes& structure, const std::string& meta,
                      bool verify) {
  const SaveOptions options{meta, structure, /*parent=*/"", python_hooks(), verify};
  return store.join(name, receipts, {options, std::move(order), tensors.all()});
}

}  // namespace

void bind_parts(nb::module_& module) {
  nb::class_<ShardToSave>(module, "ShardToSave")
      .def("__init__", make_shard, "key"_a, "layout"_a, "whole_shape"_a, "box"_a, "values"_a);
  nb::class_<Part>(module, "Part")
      .def(nb::new_(&make_part), "store"_a, "name"_a, "shards"_a, "parent"_a.none(), "verify"_a,
           "staged"_a)
      .def(
          "keep_only",
          [](Part& self, const std::vector<std::size_t>& shards) { self.keep_only(shards); },
          NoGil())
      .def(
          "receipt", [](Part& self) { return self.receipt(python_hooks()); }, NoGil());
  module.def("join", join_parts, NoGil());
}

}  // namespace tensorcas::python
