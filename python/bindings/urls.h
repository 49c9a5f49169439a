// Lets the core and the command line reach a store at a URL through Python's fsspec. Any thread may
// use the backend, which takes the GIL for each request.
#pragma once

#include <nanobind/nanobind.h>

#include "tensorcas/backend.h"

namespace tensorcas::python {

/// Over a tensorcas._urls.Storage. Needs the GIL.
std::shared_ptr<Backend> url_backend(const nanobind::object& storage);

void bind_command_line(nanobind::module_& module);

}  // namespace tensorcas::python
