#pragma once

#include <nanobind/nanobind.h>

namespace tensorcas::python {

/// The cache, bundles and standalone artifacts.
void bind_cache(nanobind::module_& module);

}  // namespace tensorcas::python
