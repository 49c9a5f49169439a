#include "store/read/delta_reader.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "store/read/read_plan.h"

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

std::vector<std::optional<Route>> DeltaReader::find(std::span<const Address> wanted,
                                                    const Has& has) {
  std::vector<std::optional<Route>> routes(wanted.size());
  std::set<PackId> packs;
  for (std::size_t i = 0; i < wanted.size();) {
    const std::size_t count = std::min(wanted.size() - i, kLookupBatch);
    for (const std::vector<Location>& locations :
         session_.finder.locate(wanted.subspan(i, count))) {
      for (const Location& location : locations) {
        packs.insert(location.copy.pack);
        auto route = route_along(location, wanted[i], [&](auto& each) { return has(i, each); });
        if (route && (!routes[i] || route->stored_size() < routes[i]->stored_size()))
          routes[i] = std::move(route);
      }
      ++i;
    }
  }
  if (session_.cache) index_packs(packs);
  return routes;
}

/// A manifest lists only short chains. A follower is going to need the tables of these packs once
/// the chains have grown, and now it has just downloaded them, or soon will.
void DeltaReader::index_packs(const std::set<PackId>& packs) {
  session_.log.read_tables(session_.log.query([&](Index& index) {
    std::vector<PackRef> unread;
    for (const PackId& id : packs) {
      if (const auto pack = index.find_pack(id); pack && index.is_unread(*pack))
        unread.push_back(pack->ref);
    }
    return unread;
  }));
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
    read_steps(steps, size);
    use(batch);
    for (Route::Step* step : steps) step->stored.reset();
  }
}

void DeltaReader::read_steps(std::span<Route::Step* const> steps, std::uint64_t size) {
  const auto owner = std::make_shared<AlignedBuffer>(size);
  std::byte* memory = owner->data();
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
        steps[i]->stored = {owner, places[i]};
      }
    }
  });
}

}  // namespace tensorcas
