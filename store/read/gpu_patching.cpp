#include "store/read/gpu_patching.h"

#include <algorithm>
#include <map>

#include "store/device/copy_path.h"

namespace tensorcas {
namespace {

/// The kernels do not recompute an address, as a copy in a suspect pack needs.
std::optional<GpuDecodeJob> job_for(const MutableBuffer& place, const Route& route, Patching what) {
  auto* const chunk = static_cast<std::byte*>(place.data);
  const Route::Step& last = route.steps.back();
  GpuDecodeJob job{last.address, last.copy.slot.size, last.copy.slot.checksum, {}, chunk};
  for (const auto& [address, copy, stored] : route.steps) {
    if (!stored || copy.is_suspect || copy.slot.size != place.size ||
        !decodes_on_gpus(copy.slot.codec))
      return std::nullopt;
    job.layers.push_back({copy.slot.codec, copy.slot.stored_size});
  }
  if (what == Patching::kWrite) job.destinations.push_back({0, {chunk, place.size}});
  return job;
}

/// Sets the flags of those that it has done.
void patch_with_kernels(std::span<const MutableBuffer> places, std::span<const Route> routes,
                        Patching what, const GpuDecodeOptions& options, const Hooks& hooks,
                        std::span<std::uint8_t> has_worked) {
  struct Jobs {
    std::vector<GpuDecodeJob> jobs;
    std::vector<std::size_t> positions;
  };
  std::map<std::pair<Device, Stream>, Jobs> streams;
  for (std::size_t i = 0; i < places.size(); ++i) {
    if (auto job = job_for(places[i], routes[i], what)) {
      Jobs& own = streams[{places[i].device, places[i].stream}];
      own.jobs.push_back(std::move(*job));
      own.positions.push_back(i);
    }
  }
  for (const auto& [stream, own] : streams) {
    const std::span positions(own.positions);
    const auto fill = [&](IndexRange batch, std::span<std::byte* const> rooms) {
      auto room = rooms.begin();
      for (const std::size_t i : slice(positions, batch)) {
        for (const Route::Step& step : routes[i].steps)
          std::copy_n(step.stored.get(), step.copy.slot.stored_size, *room++);
      }
    };
    const auto done = decode_on_gpu(stream.first, stream.second, own.jobs, options, hooks, fill);
    for (std::size_t job = 0; job < done.size(); ++job) has_worked[positions[job]] = done[job];
  }
}

}  // namespace

std::vector<std::uint8_t> patch_on_gpus(std::span<const MutableBuffer> places,
                                        std::span<const Route> routes, Patching what,
                                        const GpuDecodeOptions& options, RouteDecoders& host,
                                        const Hooks& hooks) {
  std::vector<std::uint8_t> has_worked(places.size());
  patch_with_kernels(places, routes, what, options, hooks, has_worked);
  std::vector<std::size_t> rest;
  for (std::size_t i = 0; i < places.size(); ++i) {
    if (has_worked[i] == 0) rest.push_back(i);
  }

  const std::size_t at_a_time = std::min(options.batch_size / kChunkSize, rest.size());
  const AlignedBuffer memory(at_a_time * kChunkSize);
  const auto room = [&](std::size_t k) { return memory.data() + k * kChunkSize; };
  for (std::size_t first = 0; first < rest.size(); first += at_a_time) {
    const auto batch = slice(std::span(rest), {first, std::min(first + at_a_time, rest.size())});
    for (std::size_t k = 0; k < batch.size(); ++k) {
      const auto& [data, size, device, stream] = places[batch[k]];
      copy_bytes({room(k), data, size, device, stream}, hooks);
    }
    parallel_for(batch.size(), host.count(), [&](std::size_t k, int worker) {
      const std::size_t i = batch[k];
      has_worked[i] = host.follow(routes[i], {room(k), places[i].size}, worker) ? 1 : 0;
    });
    for (std::size_t k = 0; k < batch.size() && what == Patching::kWrite; ++k) {
      const auto& [data, size, device, stream] = places[batch[k]];
      if (has_worked[batch[k]] != 0)
        copy_bytes({data, room(k), size, device, stream, /*to_device=*/true}, hooks);
    }
  }
  return has_worked;
}

}  // namespace tensorcas
