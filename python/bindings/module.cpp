// tensorcas._core: the C++ API on raw pointers. Whatever touches the store releases the GIL.

#include "python/bindings/casters.h"
#include "python/bindings/errors.h"
#include "python/bindings/hooks.h"
#include "tensorcas/display.h"

namespace nb = nanobind;

namespace tensorcas::python {
namespace {

using NoGil = nb::call_guard<nb::gil_scoped_release>;
using Positions = std::vector<std::size_t>;

/// Lets Python close a snapshot's files while a traceback still refers to it.
class OpenSnapshot {
 public:
  explicit OpenSnapshot(Snapshot snapshot)
      : snapshot_(std::make_unique<Snapshot>(std::move(snapshot))) {}

  Snapshot* operator->() const {
    if (!snapshot_) throw InvalidArgumentError("the snapshot is closed; open it again");
    return snapshot_.get();
  }
  void close() { snapshot_.reset(); }

 private:
  std::unique_ptr<Snapshot> snapshot_;
};

void bind_snapshot(nb::module_& module) {
  nb::class_<OpenSnapshot>(module, "Snapshot")
      .def("close", &OpenSnapshot::close)
      .def("record", [](OpenSnapshot& self) { return self->record(); })
      .def("entries", [](OpenSnapshot& self) { return self->entries(); })
      .def("structure",
           [](OpenSnapshot& self) {
             const Bytes bytes = [&] {
               const nb::gil_scoped_release no_gil;
               return self->structure();
             }();
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def(
          "tensors", [](OpenSnapshot& self, const Positions& of) { return self->tensors(of); },
          NoGil())
      .def(
          "plan", [](OpenSnapshot& self, const Positions& of) { return self->plan(of); }, NoGil())
      .def(
          "read",
          [](OpenSnapshot& self, const std::vector<StorageRead>& reads) {
            self->reader().read(reads);
          },
          NoGil());
}

void open_store(Store* self, const nb::bytes& path, bool readonly, bool compress, int threads,
                std::uint64_t host_budget, std::uint64_t device_budget) {
  const std::string folder(path.c_str(), path.size());
  const nb::gil_scoped_release no_gil;
  new (self) Store(folder, {.readonly = readonly,
                            .compression = compress ? Compression::kAuto : Compression::kNone,
                            .threads = threads,
                            .host_budget = host_budget,
                            .device_budget = device_budget});
}

SaveResult save(const Store& store, const std::string& name,
                const std::vector<TensorToSave>& tensors, const nb::bytes& structure,
                const std::string& meta) {
  const ByteSpan bytes(static_cast<const std::byte*>(structure.data()), structure.size());
  const nb::gil_scoped_release no_gil;
  return store.save(name, tensors, {.meta = meta, .structure = bytes, .hooks = python_hooks()});
}

void bind_store(nb::module_& module) {
  using Text = const std::string&;
  nb::class_<Store>(module, "Store")
      .def("__init__", open_store)
      .def("location", [](const Store& self) { return nb::bytes(self.location().c_str()); })
      .def("save", save)
      .def(
          "open",
          [](const Store& self, Text name) {
            return OpenSnapshot(self.open(name, python_hooks()));
          },
          NoGil())
      .def("names", &Store::names, NoGil())
      .def("latest", &Store::latest, NoGil())
      .def("stats", &Store::stats, NoGil())
      .def(
          "contains", [](const Store& self, Text name) { return self.contains(name); }, NoGil())
      .def(
          "remove", [](const Store& self, Text name) { self.remove(name); }, NoGil());
}

void bind_functions(nb::module_& module) {
  module.def("cuda_device_count", cuda_device_count, NoGil());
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
  module.def("extent", [](const Layout& layout) { return layout.extent(); });
  module.def("same_bytes", [](const Layout& a, const Layout& b) { return a.has_same_bytes_as(b); });
  module.def("suggest", [](const std::string& wanted, const std::vector<std::string>& candidates) {
    return suggest(wanted, candidates);
  });
}

}  // namespace
}  // namespace tensorcas::python

NB_MODULE(_core, module) {
  // A store that a traceback or a daemon thread holds at exit is not a leak worth a warning.
  nb::set_leak_warnings(false);
  tensorcas::python::register_errors();
  tensorcas::python::bind_snapshot(module);
  tensorcas::python::bind_store(module);
  tensorcas::python::bind_functions(module);
}
