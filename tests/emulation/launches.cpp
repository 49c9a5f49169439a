// Kernel launches. Those of tensorcas were compiled for the host, and run. Any other would do
// nothing, so it fails instead.

#include "tests/emulation/blocks.h"
#include "tests/emulation/state.h"

namespace emulation {
namespace {

cudaError_t load(const void* kernel) {
  Gpu& gpu = state().gpus[current_device()];
  if (gpu.card == Card::kWithoutCode) return cudaErrorNoKernelImageForDevice;
  if (gpu.loaded_kernels.insert(kernel).second) ++state().counters.kernel_loads;
  return cudaSuccess;
}

}  // namespace

std::uint32_t stuck_bits = 0;

cudaError_t load_kernel(const void* kernel) {
  return call([&] { return load(kernel); });
}

cudaError_t launch(const cudaLaunchConfig_t& config, const void* kernel,
                   std::function<void()> thread_body) {
  const unsigned threads = config.blockDim.x;
  if (config.gridDim.x == 0 || threads == 0 || threads > kMaxThreads) {
    return cudaErrorInvalidConfiguration;
  }
  return call([&] {
    if (const cudaError_t status = load(kernel); status != cudaSuccess) return status;
    const Card card = state().gpus[current_device()].card;
    const unsigned blocks = config.gridDim.x - (card == Card::kFaulty ? 1 : 0);
    return push(config.stream, [card, blocks, threads, body = std::move(thread_body)] {
      ++state().counters.launches;
      if (state().before_kernel) state().before_kernel();
      stuck_bits = card == Card::kLying ? 1U << 9 : 0;
      run_grid(blocks, threads, body);
    });
  });
}

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): CUDA's own names.
extern "C" {

// They ignore their arguments. What nvcc makes of <<<>>> starts with the first.
unsigned __cudaPushCallConfiguration() { return noted(cudaErrorNotSupported); }
cudaError_t cudaLaunchKernel() { return noted(cudaErrorNotSupported); }
cudaError_t cudaLaunchKernelExC() { return noted(cudaErrorNotSupported); }

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

}  // namespace emulation
