#pragma once

// An IndexedLog is how everyday operations see the state of a store: through an index on a local
// disk, so that they need not read the whole log. It brings the index up to date before it answers.
// If the index is damaged or unusable, it builds another, so trouble with the index never reaches
// the caller. It reads the tables of new packs only once somebody looks for an object.
//
// One IndexedLog serves one operation, and one thread at a time.

#include <functional>
#include <map>
#include <optional>
#include <type_traits>

#include "store/index/index.h"
#include "store/index/index_file.h"
#include "store/index/index_folder.h"
#include "store/index/locator.h"
#include "store/log/commit.h"

namespace tensorcas {

/// The tables of the packs that a writer has made, each as encode_pack_table() gave it.
using PackTables = std::vector<std::pair<PackRef, Bytes>>;

class IndexedLog final : public Locator {
 public:
  /// Use StoreContext::open_log().
  IndexedLog(Backend& backend, IndexFolder& folders);

  /// Returns ask(index), on a state no older than the first query or the last refresh(). `ask` may
  /// run more than once. It holds a lock, so it must be brief and do no I/O.
  template <class Ask>
  auto query(const Ask& ask) {
    std::optional<std::invoke_result_t<Ask, Index&>> answer;
    visit([&](Index& index) { answer.emplace(ask(index)); });
    return std::move(answer).value();
  }

  std::vector<std::vector<Location>> locate(std::span<const Address> addresses) override;
  bool widen() override { return !std::exchange(is_wide_, true); }
  /// Reads the tables that locate() would. It is for a query() about objects.
  void read_tables();
  /// Reads these tables too, even if they are bulk.
  void read_tables(std::span<const PackRef> packs);
  /// Says that the packs of this writer are this host's own, so that locate() will cover them.
  void expect_packs_of(WriterTag writer);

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

  /// Says, before the first query, that a commit follows soon. At a URL that spares some requests:
  /// the commit goes by what the first query saw, and finds out by itself if that was out of date.
  void expect_commit() { expects_commit_ = backend_.is_remote(); }

  /// Says that the next commit need not look for new records before its first try, which fails if
  /// there are any. At a URL that takes fewer requests.
  void expect_no_other_commit() { guesses_next_record_ = backend_.is_remote(); }

  /// Commits as commit.h describes. `prepare` may query this log. With the `tables` of the new
  /// packs, the index need not read them back. Now and then it goes on to compact the log.
  void commit(const PrepareChanges& prepare, const InlinePack* pack = nullptr,
              const PackTables& tables = {});

 private:
  /// Runs `step` on an index that has caught up, until it returns true.
  void with_index(const std::function<bool()>& step);
  void visit(const std::function<void(Index&)>& body);
  void update(const std::function<void(Index&)>& body);
  Index::Head write(const std::function<void(Index&)>& body);

  std::uint64_t catch_up();
  bool belongs_to_this_log(const LogPosition& position);
  void after_commit(LogRecord record, const PackTables& tables);

  Backend& backend_;
  IndexFolder& folders_;
  std::string folder_;
  std::unique_ptr<IndexFile> file_;
  std::optional<std::uint64_t> position_;
  bool distrusted_ = false;
  bool may_use_recent_summary_;
  bool lacks_a_fence_ = false;
  bool is_wide_ = false;
  bool expects_commit_ = false;
  bool guesses_next_record_ = false;
};

}  // namespace tensorcas
