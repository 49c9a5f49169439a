// tensorcas._core: the C++ API on raw pointers. Whatever touches the store releases the GIL.

#include "python/bindings/cache.h"
#include "python/bindings/capture.h"
#include "python/bindings/casters.h"
#include "python/bindings/errors.h"
#include "python/bindings/gil.h"
#include "python/bindings/hooks.h"
#include "python/bindings/parts.h"
#include "python/bindings/urls.h"
#include "support/text.h"
#include "tensorcas/display.h"
#include "tensorcas/files.h"
#include "tensorcas/gpu.h"

namespace nb = nanobind;

namespace tensorcas::python {
namespace {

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
      .def("entry_count", [](OpenSnapshot& self) { return self->entries().size(); })
      .def("entries", [](OpenSnapshot& self) { return self->entries(); })
      .def(
          "sound_entries", [](OpenSnapshot& self) { return self->sound_entries(); }, NoGil())
      .def(
          "structure", [](OpenSnapshot& self) { return self->structure(); }, NoGil())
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
          NoGil())
      .def(
          "read_boxes",
          [](OpenSnapshot& self, const std::vector<BoxRead>& reads) {
            self->reader().read_boxes(reads);
          },
          NoGil());
}

/// `place` is a folder's path as bytes, or a tensorcas._urls.Storage.
void open_store(Store* self, const nb::object& place, bool create, bool readonly, bool compress,
                int threads, std::uint64_t host_budget, std::uint64_t device_budget,
                const nb::bytes& index_dir) {
  const StoreOptions options{.readonly = readonly,
                             .create = create,
                             .compression = compress ? Compression::kAuto : Compression::kNone,
                             .threads = threads,
                             .host_budget = host_budget,
                             .device_budget = device_budget,
                             .index_dir = from_bytes(index_dir)};
  if (nb::isinstance<nb::bytes>(place)) {
    without_gil([&, folder = from_bytes(nb::borrow<nb::bytes>(place))] {
      new (self) Store(folder, options);
    });
  } else {
    without_gil([&, backend = url_backend(place)] { new (self) Store(backend, options); });
  }
}

/// For Store::save or Store::save_async.
template <auto Save>
auto save(const Store& store, const std::string& name, const std::vector<TensorToSave>& tensors,
          const nb::bytes& structure, const std::string& meta,
          const std::optional<std::string>& parent, bool verify) {
  const ByteSpan bytes(static_cast<const std::byte*>(structure.data()), structure.size());
  const WithoutGil no_gil;
  return (store.*Save)(name, tensors, {meta, bytes, parent, python_hooks(), verify});
}

PruneResult prune(const Store& store, const std::string& prefix, std::uint64_t keep_last,
                  std::uint64_t keep_every, const std::string& key, std::uint64_t count,
                  std::optional<bool> highest, bool dry_run) {
  return store.prune(prefix, {keep_last, keep_every, {key, count, highest}, dry_run});
}

nb::tuple import_files(const Store& store, const nb::bytes& path, const std::string& name,
                       const std::optional<std::string>& parent, bool overwrite) {
  const ImportResult result = without_gil([&, source = from_bytes(path)] {
    return even_if_incomplete([&] {
      return import_path(store, source, name, {parent, overwrite, python_hooks()});
    });
  });
  nb::list failures;
  for (const auto& [file, reason] : result.failures)
    failures.append(nb::make_tuple(to_bytes(file), to_bytes(reason)));
  return nb::make_tuple(result.names, failures, result.files, result.logical_bytes,
                        result.stored_bytes);
}

nb::tuple export_files(const Store& store, const std::string& name, const nb::bytes& path,
                       bool overwrite, const std::optional<std::string>& key) {
  const ExportResult result = without_gil([&, target = from_bytes(path)] {
    return even_if_incomplete([&] {
      return export_path(store, name, target, {overwrite, python_hooks(), key});
    });
  });
  return nb::make_tuple(result.files, result.bytes, result.missing);
}

void bind_pending_save(nb::module_& module) {
  nb::class_<PendingSave>(module, "PendingSave")
      .def("done", &PendingSave::done)
      .def("get", &PendingSave::get, NoGil())
      .def("peek", &PendingSave::peek, NoGil())
      .def(
          "wait",
          [](const PendingSave& self, bool interruptible) {
            self.wait(interruptible ? python_hooks() : Hooks{});
          },
          NoGil());
  module.def("finish_pending_saves", finish_pending_saves, NoGil());
  module.def("finish_saves_at_exit", finish_saves_at_exit, NoGil());
}

void bind_store(nb::module_& module) {
  using Text = const std::string&;
  nb::class_<Store>(module, "Store")
      .def("__init__", open_store)
      .def("location", [](const Store& self) { return nb::bytes(self.location().c_str()); })
      .def("save", save<&Store::save>, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg())
      .def("save_async", save<&Store::save_async>, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none(), nb::arg())
      .def(
          "wait", [](const Store& self) { self.wait(python_hooks()); }, NoGil())
      .def("import_path", import_files, nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def("export", export_files, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def(
          "diff",
          [](const Store& self, Text before, Text after) {
            return diff(self, before, after, python_hooks());
          },
          NoGil())
      .def(
          "exclusive_bytes", [](const Store& self) { return self.exclusive_bytes(python_hooks()); },
          NoGil())
      .def(
          "push",
          [](const Store& self, const Store& target, Text prefix, bool overwrite, bool verify) {
            PushResult result =
                self.push(target, {prefix, overwrite, verify, kSnapshots, python_hooks()});
            return std::tuple(std::move(result.names), result.sent_bytes);
          },
          NoGil())
      .def("prune", prune, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
           nb::arg(), NoGil())
      .def(
          "gc",
          [](const Store& self, bool dry_run, std::optional<std::int64_t> grace) {
            return self.gc({.dry_run = dry_run,
                            .hooks = python_hooks(),
                            .grace = grace ? std::chrono::seconds(*grace) : kDefaultGrace});
          },
          nb::arg(), nb::arg().none(), NoGil())
      .def(
          "open",
          [](const Store& self, Text name) {
            return OpenSnapshot(self.open(name, python_hooks()));
          },
          NoGil())
      .def(
          "check",
          [](const Store& self, bool deep) {
            return self.check({deep, python_hooks()});
          },
          NoGil())
      .def(
          "repair",
          [](const Store& self, bool dry_run) {
            return self.repair({dry_run, python_hooks()});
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
  module.def("cuda_build", [] {
    const CudaBuild build = cuda_build();
    return std::tuple(build.runtime_version, build.driver_version, build.architectures);
  });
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
  module.def("is_url", [](const nb::bytes& location) { return is_url(from_bytes(location)); });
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
  tensorcas::python::bind_pending_save(module);
  tensorcas::python::bind_store(module);
  tensorcas::python::bind_functions(module);
  tensorcas::python::bind_parts(module);
  tensorcas::python::bind_command_line(module);
  tensorcas::python::bind_cache(module);
  tensorcas::python::bind_capture(module);
}
