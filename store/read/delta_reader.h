#pragma once

// A DeltaReader finds and reads the deltas between a chunk that the caller has and one that it
// wants. It is a short cut: whatever fails here is left to an ObjectReader, which knows how to deal
// with damage and with gc.

#include <functional>
#include <set>

#include "store/read/read_session.h"
#include "store/read/route.h"
#include "support/parallel.h"

namespace tensorcas {

class DeltaReader {
 public:
  /// Whether the caller has this chunk as a start for the wanted one at that position.
  using Has = std::function<bool(std::size_t position, const Address&)>;

  DeltaReader(const StoreContext& store, ReadSession& session) : store_(store), session_(session) {}

  /// For each wanted chunk, the route with the fewest bytes to read, if it has any.
  std::vector<std::optional<Route>> find(std::span<const Address> wanted, const Has& has);

  /// Reads the routes in batches of a bounded size, and calls `use` with the range of each. The
  /// routes have their bytes during that call.
  void read(std::span<Route> routes, const std::function<void(IndexRange)>& use);

 private:
  void index_packs(const std::set<PackId>& packs);
  void read_steps(std::span<Route::Step* const> steps, std::uint64_t size);

  const StoreContext& store_;
  ReadSession& session_;
};

}  // namespace tensorcas
