#include "store/load/object_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "store/advice.h"
#include "store/backends/distance.h"
#include "store/chunk_map.h"
#include "support/text.h"

namespace tensorcas {

ObjectReader::ObjectReader(const Repository& repository, std::optional<std::uint64_t> within)
    : repository_(repository),
      catalog_(repository, within),
      readers_(*repository.backend, repository.options.threads) {
  if (within || repository.options.readonly) return;
  const std::uint64_t position = catalog_.position();
  try {
    marker_.emplace(*repository.backend, position);
  } catch (const IoError&) {
    return;  // Reading needs no right to write.
  }
}

std::uint64_t ObjectReader::fetch(std::span<const Address> addresses, Form form,
                                  const Receiver& receiver, std::uint64_t most_bytes) {
  const int threads = repository_.options.threads;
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
  jobs.reserve(addresses.size());
  catalog_.for_each_source(addresses, [&](std::size_t i, const Source* source) {
    if (source == nullptr || source->copy.slot.form != form) return unread.push_back(i);
    count(source->copy.slot.size);
    jobs.push_back({i, *source});
  });

  const ReadPlan plan(std::move(jobs), threads, repository_.backend->is_remote());
  const std::size_t lookahead = 2 * static_cast<std::size_t>(threads);
  std::vector<std::vector<std::size_t>> failed(threads);
  parallel_for(plan.task_count(), threads, [&](std::size_t task, int worker) {
    if (task < lookahead) prefetch(plan.hints(task), worker);
    prefetch(plan.hints(task + lookahead), worker);
    for (const Stretch& stretch : plan.reads(task)) {
      run(stretch, slice(plan.jobs(task), stretch.jobs), addresses, receiver, worker,
          failed[worker]);
    }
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

void ObjectReader::prefetch(std::span<const Stretch> stretches, int worker) {
  for (const Stretch& stretch : stretches) {
    unless_unreadable([&] {
      readers_[worker].prefetch(stretch.pack, stretch.offset, stretch.size);
      return ByteSpan();
    });
  }
}

void ObjectReader::run(const Stretch& stretch, std::span<const ReadJob> jobs,
                       std::span<const Address> addresses, const Receiver& receiver, int worker,
                       std::vector<std::size_t>& failed) {
  PackReader& packs = readers_[worker];
  const auto stored =
      unless_unreadable([&] { return packs.read(stretch.pack, stretch.offset, stretch.size); });
  for (const ReadJob& job : jobs) {
    const Slot& slot = job.source.copy.slot;
    const auto decode = [&] {
      return packs.decode(addresses[job.index], job.source,
                          stored->subspan(slot.offset - stretch.offset, slot.stored_size),
                          receiver.room ? receiver.room(job.index, slot.size) : nullptr);
    };
    if (const auto bytes = stored ? unless_unreadable(decode) : std::nullopt) {
      receiver.take(job.index, *bytes, worker);
    } else {
      failed.push_back(job.index);
    }
  }
}

ByteSpan ObjectReader::recover(const Address& address, Form form) {
  constexpr int kMaxAttempts = 16;
  std::string problem = "is in no readable pack";
  std::exception_ptr io_failure;
  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    const std::uint64_t position = catalog_.position();
    const auto sources = catalog_.query([&](Index& index) { return index.sources(address); });
    for (const Source& source : sources) {
      try {
        if (source.copy.slot.form != form) throw CorruptError("it is another form of object");
        return readers_[0].fetch(address, source);
      } catch (const CorruptError& error) {
        suspects_.add(source);
        problem = fmt::format("in {} is damaged ({})", pack_file(source.copy.pack), error.what());
      } catch (const IoError& error) {
        if (error.code() == ETIMEDOUT) throw;
        io_failure = std::current_exception();
      }
    }
    catalog_.refresh();
    if (attempt == 0 || log_moves_past(position, sources)) continue;  // gc may have moved it.
    check_still_named();
    if (!sources.empty() || std::exchange(rebuilt_index_, true)) break;
    catalog_.distrust_index();
  }
  check_still_named();
  if (io_failure) std::rethrow_exception(io_failure);
  throw CorruptError(fmt::format(
      "in the store {}, the {} {} {}; save the same content again, or to see what is hurt run {}",
      quote(repository_.backend->location()), form == Form::kChunk ? "chunk" : "node",
      address.hex().substr(0, 16), problem, command_for("check --deep", *repository_.backend)));
}

/// On a shared file system a pack can be gone before the record that dropped it shows.
bool ObjectReader::log_moves_past(std::uint64_t position, std::span<const Source> sources) {
  Backend& backend = *repository_.backend;
  const auto is_newly_missing = [&](const Copy& copy) {
    return !copy.is_suspect && !backend.open(pack_file(copy.pack));
  };
  const auto lacks_a_pack = [&](const Source& source) {
    return is_newly_missing(source.copy) || (source.base && is_newly_missing(*source.base));
  };
  const bool may_lag = backend.lag().count() > 0 && std::ranges::any_of(sources, lacks_a_pack);
  return eventually(may_lag ? backend.lag() : std::chrono::milliseconds(), [&] {
    catalog_.refresh();
    return catalog_.position() != position;
  });
}

void ObjectReader::log_damage() {
  const Suspects suspects = std::exchange(suspects_, {});
  if (suspects.empty() || repository_.options.readonly) return;
  unless_unreadable([&] {  // A load needs no right to write.
    catalog_.commit([&] { return suspects.changes(catalog_); });
    return true;
  });
}

void ObjectReader::check_still_named() {
  if (!resolved_) return;
  const NameRecord& before = *resolved_;
  const auto now = catalog_.query([&](Index& index) { return index.names().find(before.name); });
  if (now && now->address == before.address) return;
  throw NotFoundError(fmt::format(
      "{} was {} and its space was freed while it was being read; load {}", quote(before.name.text),
      now ? "replaced" : "removed", now ? "it again" : "another snapshot"));
}

}  // namespace tensorcas
