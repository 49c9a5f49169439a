#include "store/context/store_context.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "store/backend/latency.h"
#include "store/device/gpu.h"
#include "store/log/config.h"
#include "support/parallel.h"
#include "support/text.h"

namespace tensorcas {
namespace {

constexpr std::uint64_t kMiB = 1 << 20;
constexpr int kMaxThreads = 1024;

StoreOptions resolved(StoreOptions options, const Backend& backend) {
  if (options.threads < 0 || options.threads > kMaxThreads) {
    throw InvalidArgumentError(fmt::format("threads is {}; use 1 to {}, or 0 for one for each core",
                                           options.threads, kMaxThreads));
  }
  if (options.threads == 0)
    options.threads = std::max(thread_count(0), request_concurrency(backend));
  return options;
}

/// `most`, or less if a share of the budget does not cover it.
std::uint64_t within(std::uint64_t most, std::uint64_t budget, std::uint64_t shares) {
  return budget == 0 ? most : std::min(most, budget / shares);
}

}  // namespace

StoreContext::StoreContext(std::shared_ptr<Backend> files, bool is_folder,
                           const StoreOptions& settings)
    : backend(std::move(files)),
      options(resolved(settings, *backend)),
      config(open_or_create(*backend, options.create && !options.readonly)),
      index_folder(backend->location() + config.id, is_folder && !options.readonly,
                   options.index_dir) {
  prepare_gpus();
}

void StoreContext::check_writable() const {
  if (options.readonly) {
    throw InvalidArgumentError(
        fmt::format("the store {} was opened read-only; open it without readonly to change it",
                    quote(backend->location())));
  }
}

std::size_t StoreContext::write_buffer_size() const {
  return within(96 * kMiB, options.host_budget, 2);
}

std::size_t StoreContext::gpu_batch_size() const {
  const std::uint64_t size =
      within(within(32 * kMiB, options.host_budget, 4), options.device_budget, 1);
  return std::max<std::size_t>(std::bit_floor(size), kChunkSize);
}

}  // namespace tensorcas
