#include "clients/cache/records.h"

#include <chrono>
#include <nlohmann/json.hpp>

#include "clients/cache/base64.h"
#include "clients/cache/item.h"
#include "clients/cache/percent.h"
#include "support/bytes.h"

namespace tensorcas::cache {
namespace {

using Json = nlohmann::json;

constexpr std::pair<const char*, std::uint64_t Counters::*> kCounts[] = {
    {"hits", &Counters::hits},          {"remote_hits", &Counters::remote_hits},
    {"misses", &Counters::misses},      {"puts", &Counters::puts},
    {"errors", &Counters::errors},      {"hit_bytes", &Counters::hit_bytes},
    {"put_bytes", &Counters::put_bytes}};

/// Zero if it is missing or something else.
template <class Number>
Number number_in(const Json& meta, const char* key) {
  const auto value = meta.find(key);
  const bool fits = value != meta.end() &&
                    (std::integral<Number> ? value->is_number_integer() : value->is_number());
  return fits ? value->template get<Number>() : 0;
}

}  // namespace

std::string prefix_of(const std::string& cache) { return percent_encoded(cache) + " "; }

std::string prefix_of(const std::string& cache, const std::string& key) {
  return prefix_of(cache) + percent_encoded(key) + " ";
}

std::string prefix_of(const Key& key) {
  return prefix_of(key.cache, key.text) + short_hash(bytes_of(key.context), 12) + "-";
}

Name name_of(const Item& item) {
  return {kEntries, prefix_of(item.key) + short_hash(bytes_of(item.entry.variant), 6)};
}

Name name_of(const Listed& listed) {
  return {kEntries, prefix_of(listed.cache, listed.key) + listed.id};
}

NameRecord entry_record(const Item& item, const Address& node, const MinHash& min_hash) {
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  const Json meta = {{"made_at_ns", now.count()},
                     {"seconds", item.entry.seconds},
                     {"sketch", to_base64(std::as_bytes(std::span(min_hash)))}};
  return {.name = name_of(item),
          .address = node,
          .logical_bytes = item.entry.value.size(),
          .meta = meta.dump()};
}

Listed listing_of(const NameRecord& record) {
  const std::string& name = record.name.text;
  const std::size_t key = name.find(' ') + 1;
  const std::size_t id = name.find(' ', key) + 1;
  const Json meta = Json::parse(record.meta);
  return {percent_decoded(name.substr(0, key - 1)),
          percent_decoded(name.substr(key, id - 1 - key)),
          name.substr(id),
          record.logical_bytes,
          number_in<double>(meta, "seconds"),
          number_in<std::int64_t>(meta, "made_at_ns"),
          record.saved_at_ns};
}

MinHash min_hash_in(const NameRecord& record) {
  const Json text = Json::parse(record.meta).value("sketch", Json());
  const Bytes bytes = from_base64(text.is_string() ? text.get<std::string>() : "");
  MinHash min_hash{};
  if (bytes.size() == min_hash.size()) std::memcpy(min_hash.data(), bytes.data(), bytes.size());
  return min_hash;
}

NameRecord counters_record(const std::string& cache, const Counters& counters,
                           const Address& node) {
  Json meta = {{"seconds_saved", counters.seconds_saved}};
  for (const auto& [key, count] : kCounts) meta[key] = counters.*count;
  return {.name = {kCounters, percent_encoded(cache)}, .address = node, .meta = meta.dump()};
}

Counters counters_in(const NameRecord& record) {
  const Json meta = Json::parse(record.meta);
  Counters counters{.seconds_saved = number_in<double>(meta, "seconds_saved")};
  for (const auto& [key, count] : kCounts) counters.*count = number_in<std::uint64_t>(meta, key);
  return counters;
}

void add(Counters& total, const Counters& more) {
  for (const auto& [key, count] : kCounts) total.*count += more.*count;
  total.seconds_saved += more.seconds_saved;
}

}  // namespace tensorcas::cache
