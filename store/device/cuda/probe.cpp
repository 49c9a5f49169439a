#include "store/device/cuda/probe.h"

#include <algorithm>
#include <array>
#include <optional>
#include <random>

#include "kernels/cpu/blake3.h"
#include "kernels/cuda/codec.h"
#include "store/device/cuda/stream_work.h"

namespace tensorcas {
namespace {

using kernels::check;

/// What is known of a GPU: its obstacle, which is empty if the kernels work. Two threads may both
/// test one, since no lock is held while hooks run.
using Verdict = std::optional<std::string>;

cudaError_t load_kernels() {
  for (const auto load :
       {kernels::load_hash_kernel, kernels::load_copy_kernel, kernels::load_checksum_kernel,
        kernels::load_encode_kernel, kernels::load_decode_kernel}) {
    if (const cudaError_t status = load(); status != cudaSuccess) return status;
  }
  return cudaSuccess;
}

/// Copies and hashes pieces whose lengths and alignments take every branch of both kernels, and
/// compares the results with the host's.
bool gives_known_answers(Device device, Stream stream, const Hooks& hooks) {
  struct Case {
    std::uint32_t size;
    std::uint32_t skew;
  };
  constexpr std::array<Case, 7> kCases{
      {{kChunkSize, 0}, {1, 0}, {64, 1}, {1025, 2}, {3000, 4}, {5119, 8}, {7168, 15}}};
  std::size_t total = 0;
  for (const auto [size, skew] : kCases) total += kernels::staged_size(size + skew);

  Bytes input(total);
  std::ranges::generate(input, [random = std::minstd_rand()]() mutable {
    return static_cast<std::byte>(random() >> 8);
  });
  Bytes output(total);
  std::vector<Address> addresses(kCases.size());
  std::vector<kernels::Extent> extents;
  std::vector<kernels::Piece> pieces;
  StreamWork work(device, stream, hooks);
  const std::byte* from = work.upload(input);
  auto* to = work.allocate<std::byte>(total);
  std::size_t offset = 0;
  for (const auto [size, skew] : kCases) {
    extents.push_back({from + offset + skew, size});
    pieces.push_back({to + offset, from + offset + skew, size, 0});
    offset += kernels::staged_size(size + skew);
  }
  auto* hashes = work.allocate<Address>(addresses.size());
  check(cudaMemsetAsync(to, 0, total, work.stream()), "clearing memory");
  kernels::hash_chunks(work.upload(extents), extents.size(), hashes, work.stream());
  kernels::copy_pieces(work.upload(pieces), pieces.size(), work.stream());
  work.to_host(addresses.data(), hashes, addresses.size());
  work.to_host(output.data(), to, total);
  work.wait();

  Bytes expected(total);
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    const ByteSpan bytes = ByteSpan(input).subspan(pieces[i].from - from, pieces[i].size);
    if (addresses[i] != kernels::blake3(bytes)) return false;
    std::ranges::copy(bytes, expected.begin() + (pieces[i].to - to));
  }
  return output == expected;
}

/// Throws for a failure that says nothing about the kernels.
std::string find_obstacle(Device device, Stream stream, const Hooks& hooks) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    cudaGetLastError();
    return std::string("its CUDA runtime cannot start (") + cudaGetErrorString(status) +
           "); update the driver, or rebuild tensorcas with an older CUDA Toolkit";
  }
  const OnDevice scope(device);
  const StreamWork outside_a_capture(device, stream, hooks);
  if (const cudaError_t status = load_kernels(); status != cudaSuccess) {
    cudaGetLastError();
    if (status == cudaErrorMemoryAllocation) throw NoScratchMemory(device);
    // Drivers have many ways to say so.
    return std::string("this build has no code for it (") + cudaGetErrorString(status) +
           "); update the driver, or rebuild tensorcas with this GPU in CMAKE_CUDA_ARCHITECTURES";
  }
  if (gives_known_answers(device, stream, hooks)) return {};
  return "the kernels gave a wrong answer in their self-test; check the GPU for faults, as with "
         "'nvidia-smi -q'";
}

}  // namespace

int cuda_device_count() noexcept {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

CudaBuild cuda_build() {
  CudaBuild build{.runtime_version = CUDART_VERSION, .architectures = TENSORCAS_CUDA_ARCHITECTURES};
  cudaDriverGetVersion(&build.driver_version);
  return build;
}

std::string why_no_kernels(Device device, Stream stream, const Hooks& hooks) {
  if (!device.is_cuda()) return "it is not an NVIDIA GPU";
  if (const Verdict known = locked_for<Verdict>(device).second) return *known;
  try {
    const std::string obstacle = find_obstacle(device, stream, hooks);
    const auto [lock, verdict] = locked_for<Verdict>(device);
    return verdict ? *verdict : verdict.emplace(obstacle);
  } catch (const NoScratchMemory&) {
    return "it has too little free memory for the kernels just now";
  }
}

void prepare_gpus() noexcept {
  for (const Device device : gpus_in_use()) {
    if (!locked_for<Verdict>(device).second) quietly_on(device, load_kernels);
  }
}

}  // namespace tensorcas
