#pragma once

// A DeltaReader finds and reads the deltas between a chunk that the caller has and one that it
// wants. It is a short cut: whatever fails here is left to ObjectReader::fetch(), which knows how
// to deal with damage and with gc.

#include <functional>
#include <set>

#include "store/read/object_reader.h"
#include "store/read/route.h"
#include "support/parallel.h"

namespace tensorcas {

class DeltaReader {
 public:
  /// Whether the caller has this chunk as a start for the wanted one at that position.
  using Has = std::function<bool(std::size_t position, const Address&)>;

  DeltaReader(const StoreContext& store, ObjectReader& objects)
      : store_(store), objects_(objects) {}

  /// For each wanted chunk, the route with the fewest bytes to read, if it has any.
  std::vector<std::optional<Route>> find(std::span<const Address> wanted, const Has& has);
  /// The same for a caller that has exactly one start for each. That is quicker.
  std::vector<std::optional<Route>> find(std::span<const Address> wanted,
                                         std::span<const Address> starts);

  /// Reads the routes in batches of a bounded size, and calls `use` with the range of each. The
  /// routes have their bytes during that call.
  void read(std::span<Route> routes, const std::function<void(IndexRange)>& use);

 private:
  void index_packs(const std::set<PackId>& packs);
  void read_steps(std::span<Route::Step* const> steps, std::uint64_t size);

  const StoreContext& store_;
  ObjectReader& objects_;
  ReadSession& session_ = objects_.session();
};

}  // namespace tensorcas
