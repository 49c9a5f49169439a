#pragma once

#include <nanobind/nanobind.h>

namespace tensorcas::python {

void bind_parts(nanobind::module_& module);

}  // namespace tensorcas::python
