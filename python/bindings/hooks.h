// Lets the core call back into Python during a long operation, from a thread that has released the
// GIL.
#pragma once

#include "tensorcas/buffer.h"

namespace tensorcas::python {

/// Hooks that honour Ctrl-C, and use PyTorch's allocator and copies on a GPU. They take the GIL
/// when they run, and hold no Python object.
Hooks python_hooks();

}  // namespace tensorcas::python
