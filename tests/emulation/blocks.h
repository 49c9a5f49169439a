#pragma once

#include <functional>

namespace emulation {

inline constexpr unsigned kMaxThreads = 256;

/// Runs a grid, one block after another, with each thread of a block as a fiber.
void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& thread_body);

}  // namespace emulation
