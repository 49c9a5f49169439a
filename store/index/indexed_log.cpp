#include "store/index/indexed_log.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <thread>

#include "store/backend/latency.h"
#include "store/index/errors.h"
#include "store/index/pins.h"
#include "store/index/table_import.h"
#include "store/log/compaction.h"
#include "store/log/log_files.h"
#include "store/log/pack_files.h"
#include "store/log/summary_files.h"
#include "support/text.h"
#include "support/unless_damaged.h"

namespace tensorcas {
namespace {

/// Guesses what was meant by a name that does not exist. The newest of `known` comes first.
std::string advice_for_unknown(const Name& name, const std::vector<std::string>& known) {
  if (known.empty() && name.space == kSnapshots) return "; it has no snapshots, so check its path";
  if (known.empty()) return "; it has no " + escape(name.space);
  const std::string folder = name.text + (name.text.ends_with('/') ? "" : "/");
  for (const std::string& each : known) {
    if (each.starts_with(folder))
      return "; that is a folder, so name something in it, such as " + quote(each);
  }
  if (std::string hint = suggest(name.text, known); !hint.empty()) return hint;
  for (const char* suffix : {".pt", ".pth", ".bin", ".ckpt", ".safetensors"}) {
    if (name.text.ends_with(suffix)) return "; if that is a file on disk, import it first";
  }
  return "; the latest is " + quote(known.front());
}

/// Bounds the memory of catching up.
constexpr std::size_t kTableBytesAtOnce = std::size_t{64} << 20;
constexpr int kMaxRebuilds = 3;
constexpr std::size_t kFewPacks = 32;
constexpr std::chrono::milliseconds kTimeForATable{20};

/// Opens LMDB while a small save waits for its sync.
std::jthread start_preparing(IndexFile& file) {
  const auto prepare = [&file] {
    try {
      file.prepare_to_write();
    } catch (const std::exception&) {
      // The write meets the same failure, and deals with it.
    }
  };
  try {
    return std::jthread(prepare);
  } catch (const std::system_error&) {
    return {};
  }
}

}  // namespace

IndexedLog::IndexedLog(Backend& backend, IndexFolder& folders)
    : backend_(backend),
      folders_(folders),
      folder_(folders.folder()),
      file_(std::make_unique<IndexFile>(folder_)),
      may_use_recent_summary_(backend.is_remote()) {}

std::vector<std::vector<Location>> IndexedLog::locate(std::span<const Address> addresses) {
  std::vector<std::vector<Location>> all;
  const auto look_up = [&](Index& index) {
    if (index.head().unread_tables > 0 || (is_wide_ && index.head().unread_bulk_tables > 0))
      return false;
    all.clear();
    for (const Address& address : addresses) all.push_back(index.locations(address));
    return true;
  };
  while (!query(look_up)) read_tables();
  return all;
}

void IndexedLog::read_tables() {
  for (std::optional<FileDescriptor> turn;;) {
    const auto [packs, count] = query([&](Index& index) {
      const Index::Head& head = index.head();
      return std::pair(index.unread_tables(is_wide_, 8 * kFewPacks),
                       head.unread_tables + (is_wide_ ? head.unread_bulk_tables : 0));
    });
    if (count == 0) return;
    if (packs.empty()) {
      distrust_index();
    } else if (count > kFewPacks && !turn) {
      // All of a host's ranks may come here at once, and one can read for all.
      turn = file_->wait_for_turn(kTimeForATable * count);
    } else {
      read_tables(packs);
    }
  }
}

void IndexedLog::read_tables(std::span<const PackRef> packs) {
  while (!packs.empty()) {
    PackTables tables;
    for (std::size_t bytes = 0; !packs.empty() && bytes < kTableBytesAtOnce;) {
      const std::size_t count = std::min<std::size_t>(packs.size(), request_concurrency(backend_));
      tables.resize(tables.size() + count);
      const auto added = std::span(tables).last(count);
      parallel_requests(backend_, count, [&](std::size_t i) {
        // The objects of a lost table count as absent: loads report them, and saves write them
        // again.
        const std::vector<PackEntry> entries = unless_damaged([&] {
                                                 return read_pack_table(backend_, packs[i]);
                                               }).value_or(std::vector<PackEntry>());
        added[i] = {packs[i], encode_pack_table(packs[i].id, entries)};
      });
      for (const auto& [pack, table] : added) bytes += table.size();
      packs = packs.subspan(count);
    }
    TableImport rows(tables);
    do {
      update([&](Index& index) { rows.step(index); });
    } while (rows.advance());
  }
}

void IndexedLog::expect_packs_of(WriterTag writer) {
  update([&](Index& index) { index.expect_packs_of(writer); });
}

std::optional<NameRecord> IndexedLog::find(const Name& name) {
  return query([&](Index& index) { return index.find_name(name); });
}

NameRecord IndexedLog::resolve(const Name& name) {
  if (auto record = find(name)) return *record;

  std::vector<std::string> known;
  for (NameRecord& record : names(name.space)) known.push_back(std::move(record.name.text));
  throw NotFoundError(fmt::format("there is no {} in the store {}{}", quote(name.text),
                                  quote(backend_.location()), advice_for_unknown(name, known)));
}

std::vector<NameRecord> IndexedLog::names(const std::string& space, const std::string& prefix) {
  return query([&](Index& index) { return index.names().starting_with({space, prefix}); });
}

std::uint64_t IndexedLog::position() {
  return query([](Index& index) { return index.head().position.record; });
}

void IndexedLog::commit(const PrepareChanges& prepare, const InlinePack* pack,
                        const PackTables& tables) {
  std::jthread opener;  // While it runs, this thread must leave the index alone.
  const auto caught_up = [&] {
    opener = {};
    may_use_recent_summary_ = false;
    const auto known = [&] { return query([](Index& index) { return index.head().position; }); };
    const bool may_guess = std::exchange(guesses_next_record_, false) && position_ > 0U;
    if (!std::exchange(expects_commit_, false) && !(may_guess && belongs_to_this_log(known())))
      refresh();
    return CaughtUp{known(), lacks_a_fence_};
  };
  const auto checked = [&] {
    std::vector<Change> changes = respecting_pins(prepare(), *this);
    if (pack != nullptr) opener = start_preparing(*file_);
    return changes;
  };
  std::optional<LogRecord> record = commit_record(backend_, caught_up, checked, {pack});
  opener = {};
  try {
    if (record) after_commit(std::move(*record), tables);
  } catch (const std::exception&) {
    refresh();  // The commit stands. What is left to do falls to the next operation.
  }
}

void IndexedLog::after_commit(LogRecord record, const PackTables& tables) {
  const std::uint64_t number = record.number;
  const LogTail own{.records = {std::move(record)}};
  Index::Head head;
  TableImport rows(tables, number);
  do {
    update([&](Index& index) {
      index.catch_up(own, 0);
      rows.step(index);
      head = index.head();
    });
  } while (rows.advance());
  position_ = number;

  constexpr std::uint64_t kEntriesWorthARequest = 2000;
  if (backend_.is_remote() && head.position.is_fenced() &&
      number % (head.entries / kEntriesWorthARequest + 1) == 0) {
    backend_.put_unsynced(kRecentSummaryFile,
                          query([](Index& index) { return index.make_summary(); }).encode());
  }
  if (is_compaction_due(head.position, head.entries)) compact_log_gently(backend_);
}

void IndexedLog::visit(const std::function<void(Index&)>& body) {
  with_index([&] {
    bool is_current = false;  // It is not if someone else is rebuilding it.
    file_->read([&](Table& table) {
      Index index(table);
      is_current = index.head().position.record >= position_;
      if (is_current) body(index);
    });
    return is_current;
  });
}

void IndexedLog::update(const std::function<void(Index&)>& body) {
  with_index([&] {
    write(body);
    return true;
  });
}

Index::Head IndexedLog::write(const std::function<void(Index&)>& body) {
  Index::Head head;
  file_->write([&](Table& table) {
    Index index(table);
    body(index);
    index.finish();
    head = index.head();
  });
  return head;
}

void IndexedLog::with_index(const std::function<bool()>& step) {
  for (int rebuilds = 0;;) {
    try {
      if (std::exchange(distrusted_, false)) {
        refresh();
        may_use_recent_summary_ = false;
        if (++rebuilds > kMaxRebuilds) throw IndexUnavailable("it keeps being damaged");
        file_->discard();
      }
      if (!position_) position_ = catch_up();
      if (step()) return;
      refresh();
    } catch (const IndexDamaged&) {
      distrust_index();
    } catch (const IndexUnavailable& error) {
      if (!folders_.abandon(folder_)) {
        throw IoError(EIO, fmt::format("cannot keep an index in {}: {}; set XDG_CACHE_HOME to a "
                                       "writable folder on a local disk",
                                       quote(folder_), error.what()));
      }
      folder_ = folders_.folder();
      file_ = std::make_unique<IndexFile>(folder_);
      rebuilds = 0;
      refresh();
    }
  }
}

std::uint64_t IndexedLog::catch_up() {
  LogPosition position;
  file_->read([&](Table& table) { position = Index(table).head().position; });
  TailOptions options{.trusts_an_empty_tail = expects_commit_};
  const auto apply = [&](const LogTail& tail) {
    position = write([&](Index& index) { index.catch_up(tail, options.known_last); }).position;
  };

  bool is_checked = position.record == 0;
  if (position.record == 0 && may_use_recent_summary_) {
    if (auto recent = read_summary_file(backend_, kRecentSummaryFile)) apply({std::move(recent)});
    // In a copy of a bucket it may be ahead of the log. Only a writer would come to harm by that.
    is_checked = position.record == 0 || !expects_commit_;
  }
  if (!is_checked && !belongs_to_this_log(position)) {
    std::optional<Summary> summary = read_summary_after(backend_, position.record);
    if (!summary) throw IndexDamaged("it belongs to another history");
    apply({std::move(summary)});
  }
  if (position.record == 0) options.known_last = last_listed_record(backend_);

  while (true) {
    const LogTail tail = read_log_after(backend_, position, options);
    const std::uint64_t reached = position.record + tail.records.size();
    if (tail.summary || !tail.records.empty()) apply(tail);
    lacks_a_fence_ = tail.lacks_a_fence && !has_fence(backend_, position);
    if (tail.reaches_the_end && position.record >= reached) return position.record;
  }
}

/// An index can outlive its log, when a store is restored from a backup or made anew.
bool IndexedLog::belongs_to_this_log(const LogPosition& position) {
  const auto matches = [&](const std::optional<LogRecord>& record) {
    return record && record->checksum == position.checksum;
  };
  const auto spare = [&] {
    const auto bytes = read_record_bytes(backend_, position.record, kSpareLogFolder);
    return bytes ? std::optional(parse_record(*bytes, position.record)) : std::nullopt;
  };
  // The spare has no large pack around it, which would have to be downloaded.
  if (backend_.is_remote() && matches(unless_damaged(spare).value_or(std::nullopt))) return true;
  // If the record is damaged, the index has what it said, which keeps the store readable.
  return unless_damaged([&] { return matches(read_record(backend_, position.record)); })
      .value_or(true);
}

}  // namespace tensorcas
