#pragma once

#include "tensorcas/buffer.h"

namespace tensorcas::python {

/// Hooks that honour Ctrl-C and take GPU scratch memory from PyTorch's allocator. They take the
/// GIL when they run, and hold no Python object.
Hooks python_hooks();

/// Hands the GPU memory of finished background saves back to PyTorch. Needs the GIL.
void release_returned_scratch();

}  // namespace tensorcas::python
