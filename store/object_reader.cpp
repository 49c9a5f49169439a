#include "store/object_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "store/advice.h"
#include "store/chunk_map.h"
#include "store/text.h"

namespace tensorcas {
namespace {

using kernels::Range;

/// A task fills whole huge pages, so that two threads seldom fault in the same one.
constexpr std::uint64_t kTaskBytes = std::uint64_t{4} << 20;
constexpr std::size_t kTaskObjects = 4096;

struct Stretch {
  Range jobs;
  PackId pack;
  std::uint64_t offset;
  std::uint64_t size;
};

/// Groups sorted copies that lie within `max_gap` of each other in a pack.
std::vector<Stretch> stretches_of(const std::vector<const Copy*>& copies, std::uint64_t max_size,
                                  std::uint64_t max_gap) {
  std::vector<Stretch> stretches;
  for (std::size_t i = 0; i < copies.size(); ++i) {
    const auto& [pack, slot, is_suspect] = *copies[i];
    const std::uint64_t end = std::uint64_t{slot.offset} + slot.stored_size;
    if (stretches.empty() || stretches.back().pack != pack ||
        slot.offset > stretches.back().offset + stretches.back().size + max_gap ||
        end - stretches.back().offset > max_size) {
      stretches.push_back({{i, i}, pack, slot.offset, 0});
    }
    Stretch& last = stretches.back();
    last.size = std::max(last.size, end - last.offset);
    ++last.jobs.end;
  }
  return stretches;
}

bool lies_before(const Copy& a, const Copy& b) {
  return std::tie(a.pack, a.slot.offset) < std::tie(b.pack, b.slot.offset);
}

}  // namespace

ObjectReader::ObjectReader(const Repository& repository)
    : repository_(repository), catalog_(repository), readers_(repository.options.threads) {
  if (repository.options.readonly) return;
  const std::uint64_t position = catalog_.position();
  try {
    marker_.emplace(*repository.backend, position);
  } catch (const IoError&) {
    return;  // Reading needs no right to write.
  }
}

std::uint64_t ObjectReader::fetch(std::span<const Address> addresses, Form form,
                                  const Deliver& deliver, std::uint64_t most_bytes) {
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
  std::vector<Job> jobs;
  jobs.reserve(addresses.size());
  for (std::size_t first = 0; first < addresses.size(); first += kLookupBatch) {
    const auto batch = slice(addresses, {first, std::min(addresses.size(), first + kLookupBatch)});
    const auto sources = catalog_.query([&](Index& index) { return index.sources(batch); });
    for (std::size_t i = 0; i < sources.size(); ++i) {
      if (!sources[i].empty() && sources[i].front().copy.slot.form == form) {
        count(jobs.emplace_back(Job{first + i, sources[i].front()}).source.copy.slot.size);
      } else {
        unread.push_back(first + i);
      }
    }
  }

  const auto tasks =
      runs_of(jobs.size(), std::clamp<std::uint64_t>(bytes / threads / 2, kChunkSize, kTaskBytes),
              kTaskObjects, [&](std::size_t i) { return jobs[i].source.copy.slot.size; });
  for (const Range task : tasks) {
    const auto run = slice(std::span(jobs), task);
    std::sort(run.begin(), run.end(),
              [](const Job& a, const Job& b) { return lies_before(a.source.copy, b.source.copy); });
  }
  const std::size_t lookahead = 2 * static_cast<std::size_t>(threads);
  std::vector<std::vector<Job>> failed(threads);
  kernels::parallel_for(tasks.size(), threads, [&](std::size_t task, int worker) {
    if (task < lookahead) prefetch(slice(std::span(jobs), tasks[task]), worker);
    if (task + lookahead < tasks.size()) {
      prefetch(slice(std::span(jobs), tasks[task + lookahead]), worker);
    }
    run(slice(std::span(jobs), tasks[task]), addresses, deliver, worker, failed[worker]);
  });

  const std::size_t uncounted = unread.size();
  for (const std::vector<Job>& some : failed) {
    for (const Job& job : some) {
      unread.push_back(job.index);
      suspects_.add(job.source);
    }
  }
  try {
    for (std::size_t i = 0; i < unread.size(); ++i) {
      const ByteSpan object = recover(addresses[unread[i]], form);
      if (i < uncounted) count(object.size());
      deliver(unread[i], object, 0);
    }
  } catch (const CorruptError&) {
    log_damage();
    throw;
  }
  log_damage();
  return bytes;
}

PackReader& ObjectReader::reader(int worker) {
  if (!readers_[worker]) readers_[worker] = std::make_unique<PackReader>(*repository_.backend);
  return *readers_[worker];
}

void ObjectReader::prefetch(std::span<const Job> jobs, int worker) {
  std::vector<const Copy*> copies;
  for (const Job& job : jobs) {
    copies.push_back(&job.source.copy);
    if (job.source.base) copies.push_back(&*job.source.base);
  }
  std::ranges::sort(copies, [](const Copy* a, const Copy* b) { return lies_before(*a, *b); });
  for (const Stretch& stretch : stretches_of(copies, kTaskBytes, 0)) {
    if (stretch.size <= PackReader::kMaxRead) continue;
    unless_unreadable([&] {
      reader(worker).prefetch(stretch.pack, stretch.offset, stretch.size);
      return ByteSpan();
    });
  }
}

void ObjectReader::run(std::span<const Job> jobs, std::span<const Address> addresses,
                       const Deliver& deliver, int worker, std::vector<Job>& failed) {
  constexpr std::uint64_t kCheaperThanASystemCall = 4096;
  PackReader& packs = reader(worker);
  std::vector<const Copy*> copies;
  for (const Job& job : jobs) copies.push_back(&job.source.copy);
  for (const Stretch& stretch :
       stretches_of(copies, PackReader::kMaxRead, kCheaperThanASystemCall)) {
    const auto stored =
        unless_unreadable([&] { return packs.read(stretch.pack, stretch.offset, stretch.size); });
    for (const Job& job : slice(jobs, stretch.jobs)) {
      const Slot& slot = job.source.copy.slot;
      const auto decode = [&] {
        return packs.decode(addresses[job.index], job.source,
                            stored->subspan(slot.offset - stretch.offset, slot.stored_size));
      };
      if (const auto bytes = stored ? unless_unreadable(decode) : std::nullopt) {
        deliver(job.index, *bytes, worker);
      } else {
        failed.push_back(job);
      }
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
        return reader(0).fetch(address, source);
      } catch (const CorruptError& error) {
        suspects_.add(source);
        problem = fmt::format("in {} is damaged ({})", pack_file(source.copy.pack), error.what());
      } catch (const IoError&) {
        io_failure = std::current_exception();
      }
    }
    catalog_.refresh();
    if (attempt == 0 || catalog_.position() != position) continue;  // gc may have moved it.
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
