#include "python/bindings/casters.h"
#include "python/bindings/gil.h"
#include "python/bindings/hooks.h"
#include "python/bindings/module.h"
#include "tensorcas/gpu.h"
#include "tensorcas/hash.h"

namespace tensorcas::python {
namespace {

using Sizes = std::vector<std::int64_t>;

void bind_layout(nb::module_& module) {
  const auto make = [](Layout* self, std::string dtype, std::uint32_t itemsize, Sizes shape,
                       Sizes strides, std::uint64_t offset, bool conjugated, bool negated) {
    new (self) Layout{{std::move(dtype), itemsize},
                      std::move(shape),
                      std::move(strides),
                      offset,
                      conjugated,
                      negated};
  };
  nb::class_<Layout>(module, "Layout", "Where a tensor's elements lie. The offset is in bytes.")
      .def("__init__", make, "dtype"_a, "itemsize"_a, "shape"_a, "strides"_a, "offset"_a = 0,
           "conjugated"_a = false, "negated"_a = false)
      .def("__eq__",
           [](const Layout& self, nb::handle other) {
             return nb::isinstance<Layout>(other) && self == nb::cast<const Layout&>(other);
           })
      .def_prop_ro("dtype", [](const Layout& self) { return self.dtype.name; })
      .def_prop_ro("itemsize", [](const Layout& self) { return self.dtype.size; })
      .def_ro("shape", &Layout::shape)
      .def_ro("strides", &Layout::strides)
      .def_ro("offset", &Layout::offset)
      .def_ro("conjugated", &Layout::conjugated)
      .def_ro("negated", &Layout::negated)
      .def("without_offset",
           [](Layout self) {
             self.offset = 0;
             return self;
           })
      .def("extent", &Layout::extent)
      .def("is_dense", &Layout::is_dense);
  nb::class_<Box>(module, "Box").def(nb::init<Sizes, Sizes>(), "offsets"_a, "sizes"_a);
}

void bind_buffer(nb::module_& module) {
  const auto make = [](ConstBuffer* self, std::uintptr_t data, std::uint64_t size, int ordinal,
                       std::uintptr_t stream) {
    new (self) ConstBuffer{reinterpret_cast<const void*>(data),
                           size,
                           device_of(ordinal),
                           {reinterpret_cast<void*>(stream)}};
  };
  nb::class_<ConstBuffer>(module, "Buffer", "Memory that Python keeps alive. -1 is the host.")
      .def("__init__", make, "pointer"_a, "size"_a, "ordinal"_a = -1, "stream"_a = 0)
      .def("part", [](ConstBuffer self, std::uint64_t offset, std::uint64_t size) {
        return ConstBuffer{static_cast<const std::byte*>(self.data) + offset, size, self.device,
                           self.stream};
      });
}

}  // namespace

void bind_tensors(nb::module_& module) {
  bind_layout(module);
  bind_buffer(module);
  nb::class_<CudaBuild>(module, "CudaBuild")
      .def_ro("runtime_version", &CudaBuild::runtime_version)
      .def_ro("driver_version", &CudaBuild::driver_version)
      .def_ro("architectures", &CudaBuild::architectures);
  module.def("cuda_build", cuda_build);
  module.def(
      "why_no_kernels",
      [](const ConstBuffer& on) { return why_no_kernels(on.device, on.stream, python_hooks()); },
      NoGil());
  module.def(
      "try_wait_for_stream",
      [](const ConstBuffer& of) { return try_wait_for_stream(of.device, of.stream); }, NoGil());
  module.def(
      "digest_storage",
      [](const ConstBuffer& buffer) {
        return hash_storages({&buffer, 1}, 0, python_hooks()).front().hex();
      },
      NoGil());
  module.def(
      "digest_tensor",
      [](const Layout& layout, const ConstBuffer& buffer) {
        return digest({layout, buffer}, 0, python_hooks()).hex();
      },
      NoGil());
}

}  // namespace tensorcas::python
