#include "store/index/indexed_log.h"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>

#include "store/backend/latency.h"
#include "store/index/errors.h"
#include "store/index/pins.h"
#include "store/log/log_files.h"
#include "store/log/pack_files.h"
#include "support/text.h"
#include "support/unless_damaged.h"

namespace tensorcas {
namespace {

/// Bounds the memory of catching up, and how long it holds the lock at a time.
constexpr std::size_t kEntriesPerTransaction = 200'000;
constexpr int kMaxRebuilds = 3;
constexpr std::size_t kFewPacks = 32;
constexpr std::chrono::milliseconds kTimeForATable{20};

}  // namespace

IndexedLog::IndexedLog(Backend& backend, IndexFolder& folders,
                       std::optional<std::uint64_t> position)
    : backend_(backend),
      folders_(folders),
      folder_(folders.folder()),
      file_(std::make_unique<IndexFile>(folder_)),
      position_(position) {}

std::vector<std::vector<Location>> IndexedLog::locate(std::span<const Address> addresses) {
  return query([&](Index& index) {
    std::vector<std::vector<Location>> all;
    all.reserve(addresses.size());
    for (const Address& address : addresses) all.push_back(index.locations(address));
    return all;
  });
}

std::optional<NameRecord> IndexedLog::find(const Name& name) {
  return query([&](Index& index) { return index.find_name(name); });
}

NameRecord IndexedLog::resolve(const Name& name) {
  if (auto record = find(name)) return *record;

  std::vector<std::string> known;
  for (NameRecord& record : names(name.space)) known.push_back(std::move(record.name.text));
  std::string hint = suggest(name.text, known);
  if (hint.empty()) {
    hint = known.empty() ? "; nothing is saved there" : "; the latest is " + quote(known.front());
  }
  throw NotFoundError(fmt::format("there is no {} in the store {}{}", quote(name.text),
                                  quote(backend_.location()), hint));
}

std::vector<NameRecord> IndexedLog::names(const std::string& space, const std::string& prefix) {
  return query([&](Index& index) { return index.names().starting_with({space, prefix}); });
}

std::uint64_t IndexedLog::position() {
  return query([](Index& index) { return index.head().record; });
}

void IndexedLog::commit(const PrepareChanges& prepare) {
  const auto last_record = [&] {
    refresh();
    return position();
  };
  const auto checked = [&] { return respecting_pins(prepare(), *this); };
  if (!commit_record(backend_, last_record, checked)) return;
  try {
    last_record();
  } catch (const std::exception&) {
    // The commit stands. The next operation brings the index up to date.
  }
}

void IndexedLog::visit(const std::function<void(Index&)>& body) {
  for (int rebuilds = 0;;) {
    try {
      if (std::exchange(distrusted_, false)) {
        refresh();
        if (++rebuilds > kMaxRebuilds) throw IndexUnavailable("it keeps being damaged");
        file_->discard();
      }
      if (!position_) position_ = catch_up();
      bool current = false;
      file_->read([&](Table& table) {
        Index index(table);
        current = index.head().record >= position_;  // Not so if someone else is rebuilding it.
        if (current) body(index);
      });
      if (current) return;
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
  Index::Head head;
  file_->read([&](Table& table) { head = Index(table).head(); });
  check_history(head);
  const std::uint64_t known_last = head.record == 0 ? last_listed_record(backend_) : 0;

  for (std::optional<FileDescriptor> turn;;) {
    Batch batch = read_batch(head.record, known_last, turn ? SIZE_MAX : kFewPacks);
    if (batch.records.empty() && batch.packs_ahead == 0) return head.record;
    if (batch.records.empty()) {
      // All of a host's ranks come here at once after a large save, and one can read for all.
      turn = file_->wait_for_turn(kTimeForATable * batch.packs_ahead);
      file_->read([&](Table& table) { head = Index(table).head(); });
      continue;
    }
    const auto table_of = [&](const PackRef& pack) -> std::span<const PackEntry> {
      // Only if the record that added a pack is lost does another kind mention it first.
      if (!batch.tables.contains(pack.id)) batch.tables.emplace(pack.id, read_table(pack));
      return batch.tables.at(pack.id);
    };
    file_->write([&](Table& table) {
      Index index(table);
      index.catch_up(batch.records, table_of, known_last);
      head = index.head();
    });
  }
}

/// An index can outlive its log, when a store is restored from a backup or made anew.
void IndexedLog::check_history(const Index::Head& head) {
  if (head.record == 0) return;
  try {
    const auto record = read_record(backend_, head.record);
    if (!record || record->checksum != head.record_checksum) {
      throw IndexDamaged("it belongs to another history");
    }
  } catch (const CorruptError&) {
    // The index has what the damaged record said, which keeps the store readable.
  }
}

/// It stops before records that add more than `most_packs` packs.
IndexedLog::Batch IndexedLog::read_batch(std::uint64_t after, std::uint64_t known_last,
                                         std::size_t most_packs) {
  Batch batch;
  for (std::size_t entries = 0; entries < kEntriesPerTransaction;) {
    std::vector<LogRecord> records =
        read_next_records(backend_, after + batch.records.size() + 1, known_last, backend_.lag());
    std::vector<PackRef> packs;
    for (const LogRecord& record : records) {
      entries += record.changes.size() + 1;
      for (const Change& change : record.changes) {
        if (const auto* add = std::get_if<AddPack>(&change)) packs.push_back(add->pack);
      }
    }
    if (packs.size() > most_packs) batch.packs_ahead = packs.size();
    if (records.empty() || batch.packs_ahead > 0) break;

    std::vector<std::vector<PackEntry>> tables(packs.size());
    parallel_requests(backend_, packs.size(),
                      [&](std::size_t i) { tables[i] = read_table(packs[i]); });
    for (std::size_t i = 0; i < packs.size(); ++i) {
      entries += tables[i].size();
      if (auto& known = batch.tables[packs[i].id]; known.empty()) known = std::move(tables[i]);
    }
    std::ranges::move(records, std::back_inserter(batch.records));
  }
  return batch;
}

/// The objects of a damaged table count as absent: loads report them, and saves write them again.
std::vector<PackEntry> IndexedLog::read_table(const PackRef& pack) {
  auto table = unless_damaged([&] { return read_pack_table(backend_, pack); });
  return table ? std::move(*table) : std::vector<PackEntry>();
}

}  // namespace tensorcas
