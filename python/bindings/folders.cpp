#include "clients/files/assemble.h"
#include "python/bindings/casters.h"
#include "python/bindings/gil.h"
#include "python/bindings/hooks.h"
#include "python/bindings/module.h"
#include "tensorcas/files.h"

namespace tensorcas::python {
namespace {

using ByPath = std::map<std::string, std::string>;

std::string assemble(const Store& store, const std::string& name, const std::string& folder,
                     unsigned access, const ByPath& sources, const ByPath& members,
                     const std::vector<std::string>& distributed, const std::string& meta) {
  return files::assemble_folder(store, name, {folder, access, sources, members, distributed, meta})
      .hex();
}

ByPath members_saved_in(const Store& store, const std::string& name) {
  Snapshot snapshot = files::open_exactly(store, name);
  return files::saved_members(store, name, files::Recipe::of(snapshot).value_or(files::Recipe{}));
}

void export_own_files(const Store& store, const std::string& name, const std::string& path) {
  export_path(store, name, path, {.hooks = python_hooks(), .skip_saved_members = true});
}

/// For a name that was imported. Setting it again makes it the latest.
void set_meta(const Store& store, const std::string& name, const std::string& meta) {
  store.begin().commit([&](const FindName& find) {
    NameChanges changes;
    if (std::optional<NameRecord> record = find({kSnapshots, name})) {
      record->meta = meta;
      changes.set.push_back(std::move(*record));
    }
    return changes;
  });
}

}  // namespace

void bind_folders(nb::module_& module) {
  module.def("assemble_folder", assemble, "store"_a, "name"_a, "folder"_a, "access"_a, "files"_a,
             "members"_a, "distributed"_a, "meta"_a, NoGil());
  module.def("saved_members", members_saved_in, "store"_a, "name"_a, NoGil());
  module.def("export_own_files", export_own_files, "store"_a, "name"_a, "path"_a, NoGil());
  module.def("set_meta", set_meta, "store"_a, "name"_a, "meta"_a, NoGil());
  module.def(
      "find_record",
      [](const Store& store, const std::string& name) {
        return store.find({kSnapshots, name});
      },
      "store"_a, "name"_a, NoGil());
}

}  // namespace tensorcas::python
