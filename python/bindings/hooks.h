#pragma once

#include "tensorcas/buffer.h"

namespace tensorcas::python {

/// Hooks that honour Ctrl-C and take GPU scratch memory from PyTorch's allocator. They take the
/// GIL when they run, and hold no Python object.
Hooks python_hooks();

}  // namespace tensorcas::python
