#include "python/bindings/hooks.h"

#include <nanobind/nanobind.h>

#include "python/bindings/casters.h"
#include "python/bindings/gil.h"
#include "support/text.h"

namespace tensorcas::python {
namespace {

void check_signals(std::uint64_t /*done*/, std::uint64_t /*total*/) {
  const WithGil gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

std::uintptr_t number(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

/// It runs no bytecode, in which Ctrl-C could be raised and lost.
void deallocate(void* memory) {
  const WithGil gil;
  try {
    nb::module_::import_("torch._C").attr("_cuda_cudaCachingAllocator_raw_delete")(number(memory));
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("freeing GPU memory");
  }
}

std::shared_ptr<void> allocate(std::uint64_t bytes, Device device, Stream stream) {
  const WithGil gil;
  const nb::object call = nb::module_::import_("tensorcas._gpus").attr("allocate");
  const auto memory =
      nb::cast<std::uintptr_t>(call(bytes, device.ordinal(), number(stream.handle)));
  if (memory == 0) return nullptr;
  return {reinterpret_cast<void*>(memory), deallocate};
}

/// The stream is always the device's current one, which is what PyTorch copies on.
void copy_with_torch(const DeviceCopy& copy) {
  const WithGil gil;
  const nb::object call = nb::module_::import_("tensorcas._gpus").attr("copy");
  call(number(copy.to), number(copy.from), copy.size, ordinal_of(copy.device), copy.to_device);
}

void warn_of_damage(const std::string& message) {
  const WithGil gil;
  const nb::object category = nb::module_::import_("tensorcas.errors").attr("DamageWarning");
  if (PyErr_WarnEx(category.ptr(), to_utf8(message).c_str(), 1) != 0) throw nb::python_error();
}

}  // namespace

Hooks python_hooks() {
  return {check_signals, allocate, /*frees_in_stream_order=*/true, copy_with_torch, warn_of_damage};
}

Hooks python_hooks(const ReportProgress& report) {
  Hooks hooks = python_hooks();
  hooks.progress = [&report](std::uint64_t done, std::uint64_t total) {
    check_signals(done, total);
    const WithGil gil;
    report(done, total);
  };
  return hooks;
}

}  // namespace tensorcas::python
