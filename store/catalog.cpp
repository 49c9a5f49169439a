#include "store/catalog.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cerrno>

#include "store/backends/distance.h"
#include "store/index/errors.h"
#include "support/text.h"

namespace tensorcas {
namespace {

/// Bounds the memory of catching up, and how long it holds the lock at a time.
constexpr std::size_t kEntriesPerTransaction = 200'000;
constexpr int kMaxRebuilds = 3;
constexpr std::size_t kFewPacks = 32;
constexpr std::chrono::milliseconds kTimeForATable{20};

std::size_t packs_added_by(std::span<const LogRecord> records) {
  std::size_t packs = 0;
  for (const LogRecord& record : records) {
    packs += std::ranges::count_if(
        record.changes, [](const Change& each) { return std::holds_alternative<AddPack>(each); });
  }
  return packs;
}

/// Returns how many changes and objects the records have.
std::size_t load_tables(Backend& backend, std::span<LoadedRecord> records) {
  std::vector<std::pair<PackRef, std::vector<PackEntry>*>> wanted;
  std::atomic<std::size_t> entries = 0;
  for (auto& [record, tables] : records) {
    entries += record.changes.size() + 1;
    tables.reserve(record.changes.size());
    for (const Change& change : record.changes) {
      if (const auto* add = std::get_if<AddPack>(&change)) {
        wanted.emplace_back(add->pack, &tables.emplace_back());
      }
    }
  }
  in_lanes(backend, wanted.size(), [&](std::size_t i) {
    try {
      *wanted[i].second = read_pack_table(backend, wanted[i].first);
      entries += wanted[i].second->size();
    } catch (const CorruptError&) {
      return;  // Its objects count as absent: loads report them, and saves write them again.
    }
  });
  return entries;
}

}  // namespace

Catalog::Catalog(const Repository& repository, std::optional<std::uint64_t> position)
    : repository_(repository),
      backend_(*repository.backend),
      folder_(repository.index_home.folder()),
      file_(std::make_unique<IndexFile>(folder_)),
      position_(position) {}

void Catalog::for_each_source(std::span<const Address> addresses,
                              const std::function<void(std::size_t, const Source*)>& take) {
  for (std::size_t next = 0; next < addresses.size();) {
    const auto batch = addresses.subspan(next, std::min(addresses.size() - next, kLookupBatch));
    for (const auto& sources : query([&](Index& index) { return index.sources(batch); })) {
      take(next++, sources.empty() ? nullptr : &sources.front());
    }
  }
}

NameRecord Catalog::resolve(const Name& name) {
  if (auto record = query([&](Index& index) { return index.names().find(name); })) return *record;

  std::vector<std::string> known;
  for (NameRecord& record : names(name.space)) known.push_back(std::move(record.name.text));
  std::string hint = suggest(name.text, known);
  if (hint.empty()) {
    hint = known.empty() ? "; nothing is saved there" : "; the latest is " + quote(known.front());
  }
  throw NotFoundError(fmt::format("there is no {} in the store {}{}", quote(name.text),
                                  quote(backend_.location()), hint));
}

std::vector<NameRecord> Catalog::names(const std::string& space, const std::string& prefix) {
  return query([&](Index& index) { return index.names().starting_with({space, prefix}); });
}

std::uint64_t Catalog::position() {
  return query([](Index& index) { return index.head().record; });
}

void Catalog::commit(const std::function<std::vector<Change>()>& prepare) {
  for (std::uint64_t lost = 0;;) {
    refresh();
    const std::uint64_t number = position() + 1;
    if (number == lost) refuse_unreadable_record(backend_, number);
    const std::vector<Change> changes = prepare();
    if (changes.empty()) return;
    if (try_append(backend_, number, changes)) break;
    lost = number;
  }
  try {
    refresh();
    visit([](Index& /*index*/) {});
  } catch (const std::exception&) {
    // The commit stands. The next operation brings the index up to date.
  }
}

void Catalog::visit(const std::function<void(Index&)>& body) {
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
      if (!repository_.index_home.abandon(folder_)) {
        throw IoError(EIO, fmt::format("cannot keep an index in {}: {}; set XDG_CACHE_HOME to a "
                                       "writable folder on a local disk",
                                       quote(folder_), error.what()));
      }
      folder_ = repository_.index_home.folder();
      file_ = std::make_unique<IndexFile>(folder_);
      rebuilds = 0;
      refresh();
    }
  }
}

std::uint64_t Catalog::catch_up() {
  Index::Head head;
  file_->read([&](Table& table) { head = Index(table).head(); });
  check_history(head);
  const std::uint64_t known_last = head.record == 0 ? last_listed_record(backend_) : 0;

  for (std::optional<FileDescriptor> turn;;) {
    std::vector<LoadedRecord> records;
    std::size_t packs = 0;
    std::tie(records, packs) = load_records(head.record, known_last, turn ? SIZE_MAX : kFewPacks);
    if (records.empty() && packs == 0) return head.record;
    if (records.empty()) {
      // All of a host's ranks come here at once after a large save, and one can read for all.
      turn = file_->wait_for_turn(kTimeForATable * packs);
      file_->read([&](Table& table) { head = Index(table).head(); });
      continue;
    }
    file_->write([&](Table& table) {
      Index index(table);
      index.apply(records, known_last);
      head = index.head();
    });
  }
}

/// An index can outlive its log, when a store is restored from a backup or made anew.
void Catalog::check_history(const Index::Head& head) {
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

std::pair<std::vector<LoadedRecord>, std::size_t> Catalog::load_records(std::uint64_t after,
                                                                        std::uint64_t known_last,
                                                                        std::size_t most_packs) {
  std::vector<LoadedRecord> records;
  for (std::size_t entries = 0; entries < kEntriesPerTransaction;) {
    const std::size_t first = records.size();
    std::vector<LogRecord> run =
        read_next_records(backend_, after + first + 1, known_last, backend_.lag());
    if (run.empty()) break;
    if (const std::size_t packs = packs_added_by(run); packs > most_packs)
      return {std::move(records), packs};
    for (LogRecord& record : run) records.push_back({std::move(record)});
    entries += load_tables(backend_, std::span(records).subspan(first));
  }
  return {std::move(records), 0};
}

}  // namespace tensorcas
