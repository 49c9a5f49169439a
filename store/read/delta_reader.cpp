#include "store/read/delta_reader.h"

#include <algorithm>
#include <set>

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

/// The route of a single delta, if the index knows one.
std::optional<Route> direct_route(Index& index, const Address& start, const Address& wanted) {
  if (start == wanted) return std::nullopt;
  for (const Copy& copy : index.copies(wanted)) {
    const Address* base = copy.slot.base();
    if (copy.slot.form != Form::kChunk || base == nullptr || *base != start) continue;
    const std::vector<Copy> starts = index.copies(start);
    if (!starts.empty()) return Route{start, starts.front().slot.checksum, {{wanted, copy}}};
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

/// A direct route takes two look-ups, whereas the other find() walks each chain to its end.
std::vector<std::optional<Route>> DeltaReader::find(std::span<const Address> wanted,
                                                    std::span<const Address> starts) {
  std::vector<std::optional<Route>> routes(wanted.size());
  for (std::size_t first = 0; first < wanted.size(); first += kLookupBatch) {
    session_.log.query([&](Index& index) {
      for (std::size_t i = first; i < std::min(first + kLookupBatch, wanted.size()); ++i)
        routes[i] = direct_route(index, starts[i], wanted[i]);
      return true;
    });
  }
  std::vector<std::size_t> positions;
  std::vector<Address> rest;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (routes[i]) continue;
    positions.push_back(i);
    rest.push_back(wanted[i]);
  }
  auto longer = find(
      rest, [&](std::size_t i, const Address& address) { return starts[positions[i]] == address; });
  for (std::size_t i = 0; i < rest.size(); ++i) routes[positions[i]] = std::move(longer[i]);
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
  const std::vector<std::uint8_t> is_read = objects_.read_stored(std::move(jobs), places);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (is_read[i] != 0) steps[i]->stored = {owner, places[i]};
  }
}

}  // namespace tensorcas
