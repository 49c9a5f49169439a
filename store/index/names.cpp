#include "store/index/names.h"

#include <algorithm>
#include <map>

#include "kernels/cpu/blake3.h"
#include "store/format/record.h"
#include "store/index/keys.h"

namespace tensorcas {
namespace {

constexpr std::size_t kSortedBytes = 256;  // LMDB's keys are short.
constexpr std::size_t kDeepestFolder = 4;

std::string short_hash(const std::string& text) {
  return std::string(text_of(stored_form(kernels::blake3(bytes_of(text))).first(16)));
}

std::string sorted_prefix(const Name& name) {
  return 'n' + short_hash(name.space) + name.text.substr(0, kSortedBytes);
}

std::string name_key(const Name& name) {
  return sorted_prefix(name) + '\0' + short_hash(name.text);
}

std::string records_list(const std::string& space) { return 'o' + short_hash(space); }

std::string list_of(char kind, const Name& name, std::size_t length) {
  return kind + short_hash(name.space + '\0' + name.text.substr(0, length));
}

std::string series_list(const Name& name) { return list_of('s', name, name.text.rfind('/') + 1); }

/// Outermost first.
std::vector<std::string> folder_lists(const Name& name) {
  std::vector<std::string> lists;
  for (std::size_t slash = name.text.find('/');
       slash != std::string::npos && lists.size() < kDeepestFolder;
       slash = name.text.find('/', slash + 1)) {
    lists.push_back(list_of('f', name, slash + 1));
  }
  return lists;
}

/// The shortest list that holds every name with this prefix.
std::string list_for(const Name& prefix) {
  const std::vector<std::string> folders = folder_lists(prefix);
  return folders.empty() ? records_list(prefix.space) : folders.back();
}

}  // namespace

std::optional<NameRecord> NameIndex::find(const Name& name) {
  const auto rank = table_.get(name_key(name));
  if (!rank) return std::nullopt;
  return record_at(name.space, std::string(text_of(*rank)));
}

std::vector<NameRecord> NameIndex::all() {
  std::map<std::string, NameRecord, std::greater<>> by_age;
  table_.scan("o", [&](std::string_view key, ByteSpan value) {
    WireReader in(value, kTheIndex);
    return by_age.emplace(key.substr(key.size() - sizeof(std::uint64_t)), get_name_record(in))
        .second;
  });
  std::vector<NameRecord> records;
  records.reserve(by_age.size());
  for (auto& [rank, record] : by_age) records.push_back(std::move(record));
  return records;
}

std::vector<NameRecord> NameIndex::starting_with(const Name& prefix) {
  Ranks ranks = matching(prefix, SIZE_MAX);
  std::ranges::sort(ranks);
  std::vector<NameRecord> records;
  for (const std::string& rank : ranks) {
    NameRecord record = record_at(prefix.space, rank);
    if (record.name.text.starts_with(prefix.text)) records.push_back(std::move(record));
  }
  return records;
}

// Two searches take turns: back in time through the prefix's folder, and through all that match.
std::optional<NameRecord> NameIndex::latest(const Name& prefix, const Test& accepts) {
  for (std::size_t effort = 8;; effort *= 4) {
    if (Ranks all = matching(prefix, 4 * effort); all.size() < 4 * effort) {
      std::ranges::sort(all);
      return first_match(prefix, all, accepts);
    }
    const Ranks recent = newest_in(list_for(prefix), effort);
    auto record = first_match(prefix, recent, accepts);
    if (record || recent.size() < effort) return record;
  }
}

void NameIndex::visit_newest_first(const Name& folder, const Test& visit) {
  for (std::size_t done = 0, effort = 8;; done = effort, effort *= 4) {
    const Ranks recent = newest_in(list_for(folder), effort);
    if (first_match(folder, std::span(recent).subspan(done), std::not_fn(visit))) return;
    if (recent.size() < effort) return;
  }
}

std::optional<NameRecord> NameIndex::latest_beside(const Name& name) {
  const Ranks newest = newest_in(series_list(name), 1);
  return newest.empty() ? std::nullopt : std::optional(record_at(name.space, newest.front()));
}

bool NameIndex::is_older(const Name& a, const Name& b) {
  const std::string rank(text_of(required(table_.get(name_key(a)))));
  return rank > text_of(required(table_.get(name_key(b))));
}

void NameIndex::replace(const NameRecord& record) {
  const std::string rank(text_of(required(table_.get(name_key(record.name)))));
  WireWriter value;
  put_name_record(value, record);
  table_.put(records_list(record.name.space) + rank, value.bytes());
}

void NameIndex::set(const NameRecord& record, std::uint64_t sequence) {
  remove(record.name);
  const std::string rank(text_of(stored_form(__builtin_bswap64(~sequence))));
  WireWriter value;
  put_name_record(value, record);
  table_.put(records_list(record.name.space) + rank, value.bytes());
  table_.put(name_key(record.name), bytes_of(rank));
  table_.put(series_list(record.name) + rank, {});
  for (const std::string& list : folder_lists(record.name)) table_.put(list + rank, {});
}

void NameIndex::remove(const Name& name) {
  const auto found = table_.get(name_key(name));
  if (!found) return;
  const std::string rank(text_of(*found));
  table_.erase(records_list(name.space) + rank);
  table_.erase(name_key(name));
  table_.erase(series_list(name) + rank);
  for (const std::string& list : folder_lists(name)) table_.erase(list + rank);
}

NameIndex::Ranks NameIndex::newest_in(const std::string& list, std::size_t most) {
  Ranks ranks;
  table_.scan(list, [&](std::string_view key, ByteSpan /*value*/) {
    ranks.emplace_back(key.substr(list.size()));
    return ranks.size() < most;
  });
  return ranks;
}

NameIndex::Ranks NameIndex::matching(const Name& prefix, std::size_t most) {
  Ranks ranks;
  table_.scan(sorted_prefix(prefix), [&](std::string_view /*key*/, ByteSpan rank) {
    ranks.emplace_back(text_of(rank));
    return ranks.size() < most;
  });
  return ranks;
}

NameRecord NameIndex::record_at(const std::string& space, const std::string& rank) {
  WireReader in(required(table_.get(records_list(space) + rank)), kTheIndex);
  return get_name_record(in);
}

std::optional<NameRecord> NameIndex::first_match(const Name& prefix,
                                                 std::span<const std::string> ranks,
                                                 const Test& accepts) {
  for (const std::string& rank : ranks) {
    NameRecord record = record_at(prefix.space, rank);
    if (record.name.text.starts_with(prefix.text) && accepts(record)) return record;
  }
  return std::nullopt;
}

}  // namespace tensorcas
