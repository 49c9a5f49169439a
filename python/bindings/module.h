// The parts of the module tensorcas._core. Each function here is defined in the file of its name,
// and runs once, when Python imports the module.
//
// Whatever touches the store releases the GIL. After changing a binding, write the stub anew with
// the command that tests/python/test_stub.py shows.
#pragma once

#include <nanobind/nanobind.h>

namespace tensorcas::python {

/// Makes each C++ error surface as the class of the same name in tensorcas.errors.
void bind_errors();
/// Layouts, buffers and the other descriptions of tensors, and the functions on them.
void bind_tensors(nanobind::module_& module);
/// An open snapshot, its structure, and the plan of a load_into.
void bind_snapshot(nanobind::module_& module);
/// The store, and its pending saves.
void bind_store(nanobind::module_& module);
/// A snapshot that many processes save.
void bind_parts(nanobind::module_& module);
/// The checkpoint folders of trainers, of which the large files are snapshots.
void bind_folders(nanobind::module_& module);
/// The cache, bundles and standalone artifacts.
void bind_cache(nanobind::module_& module);
/// Recordings and traces. A trace crosses into Python as the pickle that Trace::encode() writes.
void bind_capture(nanobind::module_& module);

}  // namespace tensorcas::python
