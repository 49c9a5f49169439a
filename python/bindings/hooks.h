// Lets the core call back into Python during a long operation, from a thread that has released the
// GIL.
#pragma once

#include <nanobind/nanobind.h>
#include "tensorcas/buffer.h"

namespace tensorcas::python {

/// Hooks that honour Ctrl-C, and use PyTorch's allocator and copies on a GPU. They take the GIL
/// when they run, and hold no Python object.
Hooks python_hooks();

using ReportProgress = nanobind::typed<nanobind::callable, void(std::uint64_t, std::uint64_t)>;
/// The same, and they call `report`, which must outlive them.
Hooks python_hooks(const ReportProgress& report);

}  // namespace tensorcas::python
