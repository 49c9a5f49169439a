#pragma once

// An IndexedLog is how everyday operations see the state of a store: through an index on a local
// disk, so that they need not read the whole log. It brings the index up to date before it answers.
// If the index is damaged or unusable, it builds another, so trouble with the index never reaches
// the caller.
//
// One IndexedLog serves one operation, and one thread at a time.

#include <functional>
#include <optional>
#include <type_traits>

#include <map>
#include "store/index/index.h"
#include "store/index/index_file.h"
#include "store/index/index_folder.h"
#include "store/index/locator.h"
#include "store/log/commit.h"

namespace tensorcas {

class IndexedLog final : public Locator {
 public:
  /// Use StoreContext::open_log(). Given a `position` that the same operation has reached already,
  /// the first query does not look for newer records.
  IndexedLog(Backend& backend, IndexFolder& folders, std::optional<std::uint64_t> position);

  /// Returns ask(index), on a state no older than the first query or the last refresh(). `ask` may
  /// run more than once. It holds a lock, so it must be brief and do no I/O.
  template <class Ask>
  auto query(const Ask& ask) {
    std::optional<std::invoke_result_t<Ask, Index&>> answer;
    visit([&](Index& index) { answer.emplace(ask(index)); });
    return std::move(answer).value();
  }

  std::vector<std::vector<Location>> locate(std::span<const Address> addresses) override;
  std::optional<NameRecord> find(const Name& name);
  /// Like find(), but it throws NotFoundError, and suggests similar names.
  NameRecord resolve(const Name& name);
  /// Newest first.
  std::vector<NameRecord> names(const std::string& space, const std::string& prefix = "");
  /// The number of the last record that queries reflect.
  std::uint64_t position();

  /// Makes the next query catch up with the log.
  void refresh() { position_.reset(); }
  /// Makes the next query rebuild the index.
  void distrust_index() { distrusted_ = true; }

  /// Commits as commit.h describes. `prepare` may query this log.
  void commit(const PrepareChanges& prepare);

 private:
  /// Consecutive records, and the tables of the packs that they add.
  struct Batch {
    std::vector<LogRecord> records;
    std::map<PackId, std::vector<PackEntry>> tables;
    std::size_t packs_ahead = 0;  ///< How many the next records add, if they were too many to read.
  };

  void visit(const std::function<void(Index&)>& body);
  std::uint64_t catch_up();
  void check_history(const Index::Head& head);
  Batch read_batch(std::uint64_t after, std::uint64_t known_last, std::size_t most_packs);
  std::vector<PackEntry> read_table(const PackRef& pack);

  Backend& backend_;
  IndexFolder& folders_;
  std::string folder_;
  std::unique_ptr<IndexFile> file_;
  std::optional<std::uint64_t> position_;
  bool distrusted_ = false;
};

}  // namespace tensorcas
