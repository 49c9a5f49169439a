#pragma once

#include <functional>
#include <optional>
#include <span>
#include <type_traits>

#include "store/index/index.h"
#include "store/index/index_file.h"
#include "store/repository.h"

namespace tensorcas {

/// How many addresses to look up in one query.
inline constexpr std::size_t kLookupBatch = 1024;

/// The state of a store, for one operation: the log, seen through an index that it keeps up to
/// date, and rebuilds or moves when that fails. Not thread-safe.
class Catalog {
 public:
  /// Given a `position` that another catalog of this operation has reached, the first query does
  /// not look at the log.
  explicit Catalog(const Repository& repository, std::optional<std::uint64_t> position = {});

  /// Returns ask(index), on a state no older than the first query or the last refresh(). `ask` may
  /// run more than once. It holds a lock, so it must be brief and do no I/O.
  template <class Ask>
  auto query(const Ask& ask) {
    std::optional<std::invoke_result_t<Ask, Index&>> answer;
    visit([&](Index& index) { answer.emplace(ask(index)); });
    return std::move(answer).value();
  }

  /// Gives `take` the position of each address and the best way to read it, or null.
  void for_each_source(std::span<const Address> addresses,
                       const std::function<void(std::size_t, const Source*)>& take);

  /// Throws NotFoundError, with names that are near.
  NameRecord resolve(const Name& name);

  /// Newest first.
  std::vector<NameRecord> names(const std::string& space, const std::string& prefix = "");

  /// The number of the last record that queries reflect.
  std::uint64_t position();

  /// Makes the next query catch up with the log.
  void refresh() { position_.reset(); }
  /// Makes the next query rebuild the index.
  void distrust_index() { distrusted_ = true; }

  /// Appends one record to the log, if there are any changes. `prepare` gives its changes after
  /// looking at the catalog, and runs again whenever another writer commits first, so what it saw
  /// still holds at the commit.
  void commit(const std::function<std::vector<Change>()>& prepare);

 private:
  void visit(const std::function<void(Index&)>& body);
  std::uint64_t catch_up();
  void check_history(const Index::Head& head);
  /// It stops before records that add more packs than `most_packs`, and then says how many.
  std::pair<std::vector<LoadedRecord>, std::size_t> load_records(std::uint64_t after,
                                                                 std::uint64_t known_last,
                                                                 std::size_t most_packs);

  const Repository& repository_;
  Backend& backend_;
  std::string folder_;
  std::unique_ptr<IndexFile> file_;
  std::optional<std::uint64_t> position_;
  bool distrusted_ = false;
};

}  // namespace tensorcas
