#include "store/read/delta_reader.h"

#include <algorithm>
#include <cstring>

#include "store/read/read_plan.h"
#include "support/checksum.h"

namespace tensorcas {
namespace {

/// Walks down the location's chain until it meets a chunk that the caller has.
template <class Has>
std::optional<Route> route_along(const Location& location, const Address& wanted, const Has& has) {
  std::vector<Route::Step> steps;
  for (std::size_t i = 0; i <= location.bases.size(); ++i) {
    const Copy& copy = location.at(i);
    const Address& address = location.address_at(i, wanted);
    if (copy.slot.form != Form::kChunk) break;
    if (has(address)) return Route{address, copy.slot.checksum, {steps.rbegin(), steps.rend()}};
    steps.push_back({address, copy});
  }
  return std::nullopt;
}

}  // namespace

std::uint64_t Route::stored_size() const {
  std::uint64_t size = 0;
  for (const Step& step : steps) size += step.copy.slot.stored_size;
  return size;
}

DeltaReader::DeltaReader(const StoreContext& store, ReadSession& session)
    : store_(store), session_(session), workers_(store.options.threads) {}

std::vector<std::optional<Route>> DeltaReader::find(std::span<const Address> wanted,
                                                    const Has& has) {
  std::vector<std::optional<Route>> routes(wanted.size());
  for (std::size_t i = 0; i < wanted.size();) {
    const std::size_t count = std::min(wanted.size() - i, kLookupBatch);
    for (const std::vector<Location>& locations :
         session_.finder.locate(wanted.subspan(i, count))) {
      for (const Location& location : locations) {
        auto route = route_along(location, wanted[i], [&](auto& each) { return has(i, each); });
        if (route && (!routes[i] || route->stored_size() < routes[i]->stored_size()))
          routes[i] = std::move(route);
      }
      ++i;
    }
  }
  return routes;
}

void DeltaReader::read(std::span<Route> routes, const std::function<void(IndexRange)>& use) {
  // Enough for a request on every thread. From a disk, a batch stays in the processor's cache.
  const std::uint64_t most = std::uint64_t{store_.backend->is_remote() ? 64U : 8U} << 20;
  const auto size_of = [&](std::size_t i) { return routes[i].stored_size(); };
  for (const IndexRange batch : batches_of(routes.size(), most, SIZE_MAX, size_of)) {
    std::vector<Route::Step*> steps;
    std::uint64_t size = 0;
    for (Route& route : slice(routes, batch)) {
      for (Route::Step& step : route.steps) steps.push_back(&step);
      size += route.stored_size();
    }
    const AlignedBuffer memory(size);
    read_steps(steps, memory.data());
    use(batch);
  }
}

void DeltaReader::read_steps(std::span<Route::Step* const> steps, std::byte* memory) {
  std::vector<ReadJob> jobs;
  std::vector<std::byte*> places;
  for (const Route::Step* step : steps) {
    jobs.push_back({jobs.size(), {step->copy}});
    places.push_back(std::exchange(memory, memory + step->copy.slot.stored_size));
  }
  // Neighbours in a pack then share a read, whichever chunks they belong to.
  std::ranges::sort(jobs, {}, [](const ReadJob& job) {
    return std::pair(job.location.copy.pack, job.location.copy.slot.offset);
  });
  const int threads = store_.options.threads;
  const ReadPlan plan(std::move(jobs), threads, store_.backend->is_remote());
  parallel_for(plan.task_count(), threads, [&](std::size_t task, int worker) {
    for (const ReadRange& range : plan.reads(task)) {
      const auto bytes = unless_unreadable([&] {
        return session_.readers[worker].read(range.pack, range.offset, range.size, false);
      });
      if (!bytes) continue;
      for (const auto& [i, location] : slice(plan.jobs(task), range.jobs)) {
        const Slot& slot = location.copy.slot;
        std::memcpy(places[i], bytes->data() + (slot.offset - range.offset), slot.stored_size);
        steps[i]->stored = {places[i], slot.stored_size};
      }
    }
  });
}

std::optional<ByteSpan> DeltaReader::decode(const Route& route, ByteSpan start, int worker) {
  Worker& own = of(worker);
  ByteSpan bytes = start;
  bool is_suspect = false;
  for (const auto& [address, copy, stored] : route.steps) {
    if (stored.empty() || copy.slot.size > kChunkSize) return std::nullopt;
    std::swap(own.results[0], own.results[1]);
    const Encoded encoded{copy.slot.codec, stored};
    const std::size_t size = copy.slot.size;
    const auto next = unless_damaged(
        [&] { return own.decoder.decode(encoded, size, bytes, own.results[0].data()); });
    if (!next) return std::nullopt;
    bytes = *next;
    is_suspect |= copy.is_suspect;
  }
  const Route::Step& last = route.steps.back();
  if (checksum(bytes, checksum_seed(last.address)) != last.copy.slot.checksum ||
      (is_suspect && address_of(Form::kChunk, bytes) != last.address)) {
    return std::nullopt;
  }
  return bytes;
}

DeltaReader::Worker& DeltaReader::of(int worker) {
  if (!workers_[worker]) workers_[worker] = std::make_unique<Worker>();
  return *workers_[worker];
}

}  // namespace tensorcas
