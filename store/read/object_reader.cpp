#include "store/read/object_reader.h"

#include <fmt/core.h>

#include <algorithm>

#include "store/backend/command_hint.h"
#include "store/backend/latency.h"
#include "store/read/read_ahead.h"
#include "support/large_vector.h"
#include "support/text.h"

namespace tensorcas {

namespace {

/// At a URL a marker costs two requests, which a short read is not worth.
constexpr std::uint64_t kWorthAMarker = std::uint64_t{32} << 20;

void try_to_create(Marker& marker) {
  try {
    marker.need();
  } catch (const IoError&) {
    return;  // Reading needs no right to write.
  }
}

}  // namespace

ObjectReader::ObjectReader(const StoreContext& store, const Hooks* hooks,
                           const std::shared_ptr<ReadSession>& session)
    : store_(store),
      hooks_(hooks),
      session_(session ? session : std::make_shared<ReadSession>(store)) {
  if (session || store.options.readonly) return;
  Marker& marker = marker_.emplace(*store.backend, log_.position(), Marker::When::kIfNeeded);
  if (!store.backend->is_remote()) try_to_create(marker);
}

std::uint64_t ObjectReader::locate(std::span<const Address> addresses, Form form,
                                   std::vector<ReadJob>& jobs, std::vector<std::size_t>& unknown) {
  if (form == Form::kNode) finder().expect_nodes(addresses);
  std::uint64_t bytes = 0;
  reserve_large(jobs, addresses.size());
  do {
    bytes = 0;
    jobs.clear();
    unknown.clear();
    finder().locate_each(addresses, [&](std::size_t i, const Location* location) {
      if (location == nullptr || location->copy.slot.form != form) return unknown.push_back(i);
      bytes += location->copy.slot.size;
      jobs.push_back({i, *location});
    });
  } while (!unknown.empty() && finder().widen());
  return bytes;
}

std::uint64_t ObjectReader::fetch(std::span<const Address> addresses, Form form,
                                  const Receiver& receiver, std::uint64_t most_bytes) {
  const int threads = store_.options.threads;
  std::vector<std::size_t> unread;
  std::uint64_t bytes = 0;
  const auto count = [&](std::uint64_t size) {
    bytes += size;
    if (bytes <= most_bytes) return;
    throw LimitError(
        "the metadata to read is more than a save would write; the store is forged, "
        "or a client asked for too many nodes at once");
  };
  std::vector<ReadJob> jobs;
  count(locate(addresses, form, jobs, unread));
  if (marker_ && bytes > kWorthAMarker) try_to_create(*marker_);

  const ReadPlan plan(std::move(jobs), threads, store_.backend->is_remote());
  std::vector<std::vector<std::size_t>> failed(threads);
  for_each_read(plan, [&](const ReadRange& range, std::span<const ReadJob> some, int worker) {
    run(range, some, addresses, receiver, worker, failed[worker]);
  });

  const std::size_t uncounted = unread.size();
  for (const auto& some : failed) unread.insert(unread.end(), some.begin(), some.end());
  try {
    for (std::size_t i = 0; i < unread.size(); ++i) {
      const ByteSpan object = recover(addresses[unread[i]], form);
      if (i < uncounted) count(object.size());
      receiver.take(unread[i], object, 0);
    }
  } catch (const CorruptError&) {
    log_damage();
    throw;
  }
  log_damage();
  return bytes;
}

std::vector<ReadJob> ObjectReader::locate_chunks(std::span<const Address> addresses) {
  std::vector<ReadJob> jobs;
  std::vector<std::size_t> unknown;
  if (locate(addresses, Form::kChunk, jobs, unknown) > kWorthAMarker && marker_) {
    try_to_create(*marker_);
  }
  return jobs;
}

std::vector<std::uint8_t> ObjectReader::read_stored(std::vector<ReadJob> jobs,
                                                    std::span<std::byte* const> rooms) {
  // The deltas of one save then share their reads.
  sort_by_place(jobs);
  const ReadPlan plan(std::move(jobs), store_.options.threads, store_.backend->is_remote());
  std::vector<std::uint8_t> is_read(rooms.size());
  for_each_read(plan, [&](const ReadRange& range, std::span<const ReadJob> some, int worker) {
    const auto stored = unless_unreadable(
        [&] { return readers_[worker].read(range.pack, range.offset, range.size, false); });
    for (const auto& [index, location] : stored ? some : some.first(0)) {
      const Slot& slot = location.copy.slot;
      std::ranges::copy(stored->subspan(slot.offset - range.offset, slot.stored_size),
                        rooms[index]);
      is_read[index] = 1;
    }
  });
  return is_read;
}

void ObjectReader::for_each_read(const ReadPlan& plan, const ReadRun& read) {
  std::optional<ReadAhead> read_ahead;
  if (!store_.backend->is_remote()) read_ahead.emplace(*session_->files, plan);
  parallel_for(plan.task_count(), store_.options.threads, [&](std::size_t task, int worker) {
    if (read_ahead) {
      read_ahead->before_task(task, readers_[worker]);
    } else {
      for (const ReadRange& range : plan.requests_for_bases(task))
        readers_[worker].prefetch(range.pack, range.offset, range.size);
    }
    for (const ReadRange& range : plan.reads(task)) {
      read(range, slice(plan.jobs(task), range.jobs), worker);
    }
  });
}

void ObjectReader::run(const ReadRange& range, std::span<const ReadJob> jobs,
                       std::span<const Address> addresses, const Receiver& receiver, int worker,
                       std::vector<std::size_t>& failed) {
  PackReader& packs = readers_[worker];
  // The children of a node are read next, and lie near it. So do the next task's long chains.
  const bool with_neighbours = (jobs.front().location.copy.slot.form == Form::kNode ||
                                PackReader::is_long(jobs.front().location)) &&
                               range.size <= kChunkSize;
  const auto stored = unless_unreadable(
      [&] { return packs.read(range.pack, range.offset, range.size, with_neighbours); });
  std::vector<StoredObject> objects;
  for (const auto& [index, location] : jobs) {
    const Slot& slot = location.copy.slot;
    if (!stored) {
      failed.push_back(index);
      continue;
    }
    objects.push_back({addresses[index], location,
                       stored->subspan(slot.offset - range.offset, slot.stored_size),
                       receiver.room ? receiver.room(index, slot.size) : nullptr});
  }
  packs.decode(objects, [&](std::size_t i, const DecodeResult& result) {
    const std::size_t index = jobs[i].index;
    result.failure ? failed.push_back(index) : receiver.take(index, result.bytes, worker);
  });
}

ByteSpan ObjectReader::recover(const Address& address, Form form) {
  constexpr int kMaxAttempts = 16;
  std::string problem = "is in no readable pack";
  std::exception_ptr io_failure;
  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    const std::uint64_t position = log_.position();
    const std::vector<Location> locations = finder().locate({&address, 1}).front();
    for (const Location& location : locations) {
      try {
        if (location.copy.slot.form == form) return readers_[0].fetch(address, location);
        damage_.add(location.copy.pack);
        problem = fmt::format("in {} is damaged (it is another form of object)",
                              pack_file(location.copy.pack));
      } catch (const CorruptError& error) {
        damage_.add(readers_[0].damaged_pack());
        problem = fmt::format("in {} is damaged ({})", pack_file(location.copy.pack), error.what());
      } catch (const IoError& error) {
        if (error.code() == ETIMEDOUT) throw;
        io_failure = std::current_exception();
      }
    }
    if (form == Form::kChunk && locations.size() > 1) {
      Rebuilt rebuilt;
      if (const auto& bytes = rebuild(address, kMostDepth + 1, rebuilt)) return recovered_ = *bytes;
    }
    log_.refresh();
    if (attempt > 0 && finder().widen()) continue;
    if (attempt == 0 || log_moves_past(position, locations)) continue;  // gc may have moved it.
    check_still_named();
    if (!locations.empty() || std::exchange(rebuilt_index_, true)) break;
    log_.distrust_index();
  }
  check_still_named();
  if (io_failure) std::rethrow_exception(io_failure);
  throw CorruptError(fmt::format(
      "in the store {}, the {} {} {}; save the same content again, or run {} to see what is hurt "
      "and {} to go on",
      quote(store_.backend->location()), form == Form::kChunk ? "chunk" : "node",
      address.hex().substr(0, 16), problem, command_hint("check --deep", *store_.backend),
      command_hint("repair", *store_.backend)));
}

const std::optional<Bytes>& ObjectReader::rebuild(const Address& address, int below_depth,
                                                  Rebuilt& rebuilt) {
  const auto [known, is_new] = rebuilt.try_emplace({address, below_depth});
  std::optional<Bytes>& bytes = known->second;
  if (!is_new) return bytes;
  std::set<std::pair<PackId, std::uint32_t>> tried;
  const std::vector<Location> locations = finder().locate({&address, 1}).front();
  for (const Location& location : locations) {
    const Copy& copy = location.copy;
    if (bytes || copy.slot.depth >= below_depth || copy.slot.form != Form::kChunk ||
        !tried.emplace(copy.pack, copy.slot.offset).second)
      continue;
    ByteSpan base;
    if (copy.slot.depth > 0) {
      const std::optional<Bytes>& found = rebuild(*copy.slot.base(), copy.slot.depth, rebuilt);
      if (!found) continue;
      base = *found;
    }
    try {
      bytes = copy_of(readers_[0].fetch_onto(address, copy, base).decoded);
    } catch (const CorruptError&) {
      damage_.add(copy.pack);
    } catch (const IoError& error) {
      if (error.code() == ETIMEDOUT) throw;
    }
  }
  return bytes;
}

/// On a shared file system a pack can be gone before the record that dropped it shows.
bool ObjectReader::log_moves_past(std::uint64_t position, std::span<const Location> locations) {
  Backend& backend = *store_.backend;
  const auto is_newly_missing = [&](const Copy& copy) {
    return !copy.is_suspect && !backend.open(pack_file(copy.pack));
  };
  const auto lacks_a_pack = [&](const Location& location) {
    return location.any_of(is_newly_missing);
  };
  const bool may_lag = backend.lag().count() > 0 && std::ranges::any_of(locations, lacks_a_pack);
  return eventually(may_lag ? backend.lag() : std::chrono::milliseconds(), [&] {
    log_.refresh();
    return log_.position() != position;
  });
}

void ObjectReader::log_damage() {
  const std::set<PackId> mended = readers_.take_mended();
  damage_.add(mended);
  const DamageReport damage = std::exchange(damage_, {});
  unless_unreadable([&] {  // A load needs no right to write.
    if (!damage.empty() && !store_.options.readonly)
      log_.commit([&] { return damage.changes(log_); });
    return true;
  });
  if (mended.empty() || hooks_ == nullptr || !hooks_->survived_damage ||
      std::exchange(has_warned_, true))
    return;
  hooks_->survived_damage(
      fmt::format("in the store {}, {} is damaged, and its parity has made up for that; to mend "
                  "the file, run {}",
                  quote(store_.backend->location()), pack_file(*mended.begin()),
                  command_hint("repair", *store_.backend)));
}

void ObjectReader::check_still_named() {
  if (!resolved_) return;
  const NameRecord& before = *resolved_;
  const auto now = log_.find(before.name);
  if (now && now->address == before.address) return;
  throw NotFoundError(fmt::format(
      "{} was {} and its space was freed while it was being read; load {}", quote(before.name.text),
      now ? "replaced" : "removed", now ? "it again" : "another snapshot"));
}

}  // namespace tensorcas
