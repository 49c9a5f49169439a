#pragma once

namespace tensorcas::cache {

/// The width of the vectors that PyTorch would write C++ kernels for here, by default.
int host_vector_bits();

}  // namespace tensorcas::cache
