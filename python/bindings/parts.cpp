#include "python/bindings/parts.h"

#include "python/bindings/casters.h"
#include "python/bindings/gil.h"
#include "python/bindings/hooks.h"

namespace nb = nanobind;

namespace tensorcas::python {

template <>
struct AsTuple<ShardToSave> {
  using Tuple =
      std::tuple<KeyPath, std::string, std::uint32_t, std::vector<std::int64_t>, Box, ConstBuffer>;
  static ShardToSave from(KeyPath key, std::string dtype, std::uint32_t size,
                          std::vector<std::int64_t> shape, Box box, ConstBuffer values) {
    // Whichever GPU a rank had means nothing to a process that loads the whole.
    return {std::move(key), {std::move(dtype), size}, std::move(shape), std::move(box), values,
            "cpu"};
  }
};

namespace {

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
                      std::vector<TensorToSave> tensors, const Bytes& structure,
                      const std::string& meta, bool verify) {
  const SaveOptions options{meta, structure, /*parent=*/"", python_hooks(), verify};
  return store.join(name, receipts, {options, std::move(order), std::move(tensors)});
}

}  // namespace

void bind_parts(nb::module_& module) {
  nb::class_<Part>(module, "Part")
      .def(nb::new_(&make_part), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
           nb::arg())
      .def(
          "keep_only",
          [](Part& self, const std::vector<std::size_t>& shards) { self.keep_only(shards); },
          NoGil())
      .def(
          "receipt", [](Part& self) { return self.receipt(python_hooks()); }, NoGil());
  module.def("join", join_parts, NoGil());
}

}  // namespace tensorcas::python
