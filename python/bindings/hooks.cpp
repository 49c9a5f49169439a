#include "python/bindings/hooks.h"

#include <nanobind/nanobind.h>

namespace nb = nanobind;

namespace tensorcas::python {
namespace {

void check_signals(std::uint64_t /*done*/, std::uint64_t /*total*/) {
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

/// The stream is always the device's current one, which is what PyTorch allocates for.
std::shared_ptr<void> allocate(std::uint64_t bytes, Device device, Stream /*stream*/) {
  const nb::gil_scoped_acquire gil;
  nb::object storage =
      nb::module_::import_("tensorcas._memory").attr("gpu_scratch")(bytes, device.ordinal());
  auto* data = reinterpret_cast<void*>(nb::cast<std::uintptr_t>(storage.attr("data_ptr")()));
  return {data, [owner = storage.release()](void* /*data*/) {
            const nb::gil_scoped_acquire held;
            owner.dec_ref();
          }};
}

}  // namespace

Hooks python_hooks() { return {check_signals, allocate}; }

}  // namespace tensorcas::python
