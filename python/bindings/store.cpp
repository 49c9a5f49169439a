#include "python/bindings/casters.h"
#include "python/bindings/gil.h"
#include "python/bindings/hooks.h"
#include "python/bindings/module.h"
#include "python/bindings/tensors_to_save.h"
#include "support/bytes.h"
#include "support/text.h"
#include "tensorcas/files.h"
#include "tensorcas/postponement.h"

namespace tensorcas::python {
namespace {

nb::dict by_path(const std::vector<ImportResult::Failure>& failures) {
  const nb::object decode = nb::module_::import_("os").attr("fsdecode");
  nb::dict reasons;
  for (const auto& [path, reason] : failures)
    reasons[decode(to_bytes(path))] = decode(to_bytes(reason));
  return reasons;
}

}  // namespace

TENSORCAS_DATACLASS(StoreStats, _results, Stats, FIELD(snapshots), FIELD(logical_bytes),
                    FIELD(unique_bytes), FIELD(stored_bytes), FIELD(chunks), FIELD(packs),
                    FIELD(disk_bytes), FIELD(files));
TENSORCAS_DATACLASS(PruneResult, _results, PruneResult, FIELD(kept), FIELD(removed));
TENSORCAS_DATACLASS(PushResult, _results, PushResult, FIELD(names), FIELD(sent_bytes));
TENSORCAS_DATACLASS(GcResult, _results, GcResult, FIELD(freed_bytes), FIELD(written_bytes),
                    FIELD(removed_packs), FIELD(deferred_bytes), FIELD(unknown_bytes));
TENSORCAS_DATACLASS(ImportResult, _results, ImportResult, FIELD(names),
                    "failures"_a = by_path(it.failures), FIELD(files), FIELD(logical_bytes),
                    FIELD(stored_bytes));
TENSORCAS_DATACLASS(ExportResult, _results, ExportResult, FIELD(files), FIELD(bytes),
                    FIELD(missing));
TENSORCAS_DATACLASS(Damage, _results, Damage, FIELD(file), FIELD(problem), FIELD(was_known));
TENSORCAS_DATACLASS(Hurt, _results, Hurt, "name"_a = it.name.text, "space"_a = it.name.space,
                    FIELD(is_lost), FIELD(tensors), FIELD(structure), FIELD(files));
TENSORCAS_DATACLASS(CheckResult, _results, CheckResult, FIELD(ok), FIELD(damage), FIELD(hurt),
                    FIELD(advice), FIELD(names), FIELD(read_bytes));
TENSORCAS_DATACLASS(RepairResult, _results, RepairResult, FIELD(actions), FIELD(found),
                    FIELD(check));

namespace {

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
auto save(const Store& store, const std::string& name, const TensorsToSave& tensors,
          const nb::bytes& structure, const std::string& meta,
          const std::optional<std::string>& parent, bool verify) {
  const ByteSpan bytes(static_cast<const std::byte*>(structure.data()), structure.size());
  const WithoutGil no_gil;
  return (store.*Save)(name, tensors.all(), {meta, bytes, parent, python_hooks(), verify});
}

PruneResult prune(const Store& store, const std::string& prefix, std::uint64_t keep_last,
                  std::uint64_t keep_every, const std::string& key, std::uint64_t count,
                  std::optional<bool> highest, bool dry_run) {
  return store.prune(prefix, {keep_last, keep_every, {key, count, highest}, dry_run});
}

ImportResult import_files(const Store& store, const Bytes& path, const std::string& name,
                          const std::optional<std::string>& parent, bool overwrite) {
  return even_if_incomplete([&] {
    return import_path(store, string_of(path), name, {parent, overwrite, python_hooks()});
  });
}

ExportResult export_files(const Store& store, const std::string& name, const Bytes& path,
                          bool overwrite, const std::optional<std::string>& key,
                          std::optional<std::uint64_t> max_shard_size, bool untie) {
  return even_if_incomplete([&] {
    return export_path(store, name, string_of(path),
                       {overwrite, python_hooks(), key, max_shard_size, untie});
  });
}

std::vector<Bytes> files_in(const Store& store, const std::string& name) {
  std::vector<Bytes> paths;
  for (const std::string& path : list_files(store, name)) paths.push_back(copy_of(bytes_of(path)));
  return paths;
}

Bytes read_whole_file(const Store& store, const std::string& name, const Bytes& path) {
  Bytes whole;
  read_file(store, name, string_of(path), [&, hooks = python_hooks()](ByteSpan bytes) {
    whole.insert(whole.end(), bytes.begin(), bytes.end());
    hooks.progress(whole.size(), whole.size());
  });
  return whole;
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
  nb::class_<Postponement>(module, "Postponement")
      .def(
          "__init__",
          [](Postponement* self, std::uint32_t milliseconds) {
            new (self) Postponement(std::chrono::milliseconds(milliseconds));
          },
          "milliseconds"_a)
      .def("end", &Postponement::end);
  module.def("finish_pending_saves", finish_pending_saves, NoGil());
}

}  // namespace

void bind_store(nb::module_& module) {
  bind_pending_save(module);
  using Text = const std::string&;
  nb::class_<Store>(module, "Store")
      .def("__init__", open_store, "place"_a, "create"_a, "readonly"_a = false, "compress"_a = true,
           "threads"_a = 0, "host_budget"_a = 0, "device_budget"_a = 0,
           "index_dir"_a = nb::bytes(""))
      .def("location", [](const Store& self) { return nb::bytes(self.location().c_str()); })
      .def("save", save<&Store::save>, "name"_a, "tensors"_a, "structure"_a, "meta"_a,
           "parent"_a.none(), "verify"_a)
      .def("save_async", save<&Store::save_async>, "name"_a, "tensors"_a, "structure"_a, "meta"_a,
           "parent"_a.none(), "verify"_a)
      .def(
          "wait", [](const Store& self) { self.wait(python_hooks()); }, NoGil())
      .def("import_path", import_files, "path"_a, "name"_a, "parent"_a.none(), "overwrite"_a,
           NoGil())
      .def("export", export_files, "name"_a, "path"_a, "overwrite"_a, "key"_a.none(),
           "max_shard_size"_a.none(), "untie"_a, NoGil())
      .def("files", files_in, NoGil())
      .def("read_file", read_whole_file, NoGil())
      .def(
          "exclusive_bytes", [](const Store& self) { return self.exclusive_bytes(python_hooks()); },
          NoGil())
      .def(
          "push",
          [](const Store& self, const Store& target, Text prefix, bool overwrite, bool verify) {
            return self.push(target, {prefix, overwrite, verify, kSnapshots, python_hooks()});
          },
          NoGil())
      .def("prune", prune, "prefix"_a, "keep_last"_a, "keep_every"_a, "key"_a, "count"_a,
           "highest"_a.none(), "dry_run"_a, NoGil())
      .def(
          "gc",
          [](const Store& self, bool dry_run, std::optional<std::int64_t> grace) {
            return self.gc({.dry_run = dry_run,
                            .hooks = python_hooks(),
                            .grace = grace ? std::chrono::seconds(*grace) : kDefaultGrace});
          },
          "dry_run"_a, "grace"_a.none(), NoGil())
      .def(
          "check",
          [](const Store& self, bool deep, const ReportProgress& report) {
            return self.check({deep, python_hooks(report)});
          },
          NoGil())
      .def(
          "repair",
          [](const Store& self, bool dry_run, const Store* from, const ReportProgress& report) {
            return self.repair({dry_run, python_hooks(report), from});
          },
          "dry_run"_a, "source"_a.none(), "report"_a, NoGil())
      .def("names", &Store::names, NoGil())
      .def("latest", &Store::latest, NoGil())
      .def("stats", &Store::stats, NoGil())
      .def("records", &Store::list, "prefix"_a, "space"_a, NoGil())
      .def("contains", &Store::contains, "name"_a, "space"_a = kSnapshots, NoGil())
      .def("remove", &Store::remove, "name"_a, "space"_a = kSnapshots, NoGil());
  module.def("is_url", [](const nb::bytes& location) { return is_url(from_bytes(location)); });
  module.def("size_from", [](Text size) { return size_from(size); });
  module.def("safetensors_name_of", [](const Layout& of) { return safetensors_name_of(of.dtype); });
  module.def("suggest", [](Text wanted, const std::vector<std::string>& among) {
    return suggest(wanted, among);
  });
}

}  // namespace tensorcas::python
