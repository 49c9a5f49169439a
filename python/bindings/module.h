// The parts of the module tensorcas._core. Each bind function runs once, when Python imports the
// module, and is defined in the file of its name unless it says otherwise.
//
// Whatever touches the store releases the GIL. `make build` writes the stub _core.pyi anew.
#pragma once

#include <nanobind/nanobind.h>

#include "tensorcas/backend.h"

namespace tensorcas::python {

/// Makes each C++ error surface as the class of the same name in tensorcas.errors.
void bind_errors();
/// Layouts, buffers and the other descriptions of tensors, and the functions on them.
void bind_tensors(nanobind::module_& module);
/// The tensors of a save.
void bind_tensors_to_save(nanobind::module_& module);
/// An open snapshot. It calls the next two.
void bind_snapshot(nanobind::module_& module);
/// The dicts, lists and objects around a snapshot's tensors.
void bind_structure(nanobind::module_& module);
/// The plan of a load_into.
void bind_load_plan(nanobind::module_& module);
/// A follower, and the patches that it prepares.
void bind_follow(nanobind::module_& module);
/// The store, and its pending saves.
void bind_store(nanobind::module_& module);
/// Copies, renames, meta and pins.
void bind_organise(nanobind::module_& module);
/// Diffs and reports.
void bind_comparison(nanobind::module_& module);
/// A snapshot that many processes save.
void bind_parts(nanobind::module_& module);
/// The checkpoint folders of trainers, of which the large files are snapshots.
void bind_folders(nanobind::module_& module);
/// The cache, bundles and standalone artifacts.
void bind_cache(nanobind::module_& module);
/// Recordings and traces. A trace crosses into Python as the pickle that Trace::encode() writes.
void bind_capture(nanobind::module_& module);
/// Fingerprints, the check of replicas, and the search for where two runs diverge.
void bind_diverge(nanobind::module_& module);

// These two are in urls.cpp.

/// The command line, for the verbs that name a URL.
void bind_command_line(nanobind::module_& module);
/// The back end over a tensorcas._urls.Storage. Making it needs the GIL. Any thread may use it, and
/// takes the GIL for each request.
std::shared_ptr<Backend> url_backend(const nanobind::object& storage);

}  // namespace tensorcas::python
