#include "python/bindings/hooks.h"

#include <nanobind/nanobind.h>

#include <atomic>
#include <utility>

#include "python/bindings/gil.h"

namespace nb = nanobind;

namespace tensorcas::python {
namespace {

void check_signals(std::uint64_t /*done*/, std::uint64_t /*total*/) {
  const WithGil gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

/// Storages that a background save is done with. It never takes the GIL, so it leaves them here.
struct Returned {
  nb::handle storage;
  Returned* next;
};
std::atomic<Returned*> returned = nullptr;

void give_back(nb::handle storage) {
  if (PyGILState_GetThisThreadState() != nullptr) {
    const WithGil gil;
    storage.dec_ref();
    return;
  }
  auto* entry = new Returned{storage, returned};
  while (!returned.compare_exchange_weak(entry->next, entry)) {
  }
}

/// The stream is always the device's current one, which is what PyTorch allocates for.
std::shared_ptr<void> allocate(std::uint64_t bytes, Device device, Stream /*stream*/) {
  const WithGil gil;
  release_returned_scratch();
  nb::object storage =
      nb::module_::import_("tensorcas._memory").attr("gpu_scratch")(bytes, device.ordinal());
  if (storage.is_none()) return nullptr;
  auto* data = reinterpret_cast<void*>(nb::cast<std::uintptr_t>(storage.attr("data_ptr")()));
  return {data, [owner = storage.release()](void* /*data*/) { give_back(owner); }};
}

}  // namespace

void release_returned_scratch() {
  for (Returned* next = returned.exchange(nullptr); next != nullptr;) {
    const std::unique_ptr<Returned> entry(std::exchange(next, next->next));
    entry->storage.dec_ref();
  }
}

Hooks python_hooks() { return {check_signals, allocate}; }

}  // namespace tensorcas::python
