#pragma once

// Compiled C++ kernels run only on the kind of CPU that they were made for. This and host_context()
// of cache.h describe this machine's CPU, without asking PyTorch.

namespace tensorcas::cache {

/// The width of the vectors that PyTorch would write C++ kernels for here, by default.
int host_vector_bits();

}  // namespace tensorcas::cache
