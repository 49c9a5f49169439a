#pragma once

#include <nanobind/nanobind.h>

namespace tensorcas::python {

/// Traces cross into Python as the pickles that Trace::encode() writes.
void bind_capture(nanobind::module_& module);

}  // namespace tensorcas::python
