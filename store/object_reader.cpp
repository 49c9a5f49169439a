#include "store/object_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "store/chunk_map.h"
#include "store/text.h"

namespace tensorcas {
namespace {

using kernels::Range;

constexpr std::size_t kLookupBatch = 4096;
/// A task fills whole huge pages, so that two threads seldom fault in the same one.
constexpr std::uint64_t kTaskBytes = std::uint64_t{4} << 20;
constexpr std::size_t kTaskObjects = 4096;

struct Stretch {
  Range jobs;
  PackId pack;
  std::uint64_t offset;
  std::uint64_t size;
};

/// Groups sorted jobs that lie within `max_gap` of each other in a pack.
template <class Job>
std::vector<Stretch> stretches_of(std::span<const Job> jobs, std::uint64_t max_size,
                                  std::uint64_t max_gap) {
  std::vector<Stretch> stretches;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const auto& [pack, slot] = jobs[i].copy;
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

/// Nothing if the attempt met damage or a failing disk: another copy may still serve.
template <class Attempt>
std::optional<ByteSpan> try_to(const Attempt& attempt) {
  try {
    return attempt();
  } catch (const CorruptError&) {
    return std::nullopt;
  } catch (const IoError&) {
    return std::nullopt;
  }
}

}  // namespace

ObjectReader::ObjectReader(const Repository& repository)
    : repository_(repository), catalog_(repository), readers_(repository.options.threads) {}

void ObjectReader::fetch(std::span<const Address> addresses, Form form, const Deliver& deliver) {
  const int threads = repository_.options.threads;
  std::vector<std::vector<std::size_t>> failed(threads);
  std::vector<Job> jobs;
  jobs.reserve(addresses.size());
  for (std::size_t first = 0; first < addresses.size(); first += kLookupBatch) {
    const auto copies = catalog_.query([&](Index& index) {
      std::vector<std::vector<Copy>> found;
      for (std::size_t i = first; i < std::min(addresses.size(), first + kLookupBatch); ++i) {
        found.push_back(index.copies(addresses[i]));
      }
      return found;
    });
    for (std::size_t i = 0; i < copies.size(); ++i) {
      if (!copies[i].empty() && copies[i].front().slot.form == form) {
        jobs.push_back({first + i, copies[i].front()});
      } else {
        failed[0].push_back(first + i);
      }
    }
  }

  std::uint64_t bytes = 0;
  for (const Job& job : jobs) bytes += job.copy.slot.size;
  const auto tasks =
      runs_of(jobs.size(), std::clamp<std::uint64_t>(bytes / threads / 2, kChunkSize, kTaskBytes),
              kTaskObjects, [&](std::size_t i) { return jobs[i].copy.slot.size; });
  for (const Range task : tasks) {
    const auto run = slice(std::span(jobs), task);
    std::sort(run.begin(), run.end(), [](const Job& a, const Job& b) {
      return std::tie(a.copy.pack, a.copy.slot.offset) < std::tie(b.copy.pack, b.copy.slot.offset);
    });
  }
  const std::size_t lookahead = 2 * static_cast<std::size_t>(threads);
  kernels::parallel_for(tasks.size(), threads, [&](std::size_t task, int worker) {
    if (task < lookahead) prefetch(slice(std::span(jobs), tasks[task]), worker);
    if (task + lookahead < tasks.size()) {
      prefetch(slice(std::span(jobs), tasks[task + lookahead]), worker);
    }
    run(slice(std::span(jobs), tasks[task]), addresses, deliver, worker, failed[worker]);
  });

  for (const auto& indices : failed) {
    for (const std::size_t i : indices) deliver(i, recover(addresses[i], form), 0);
  }
}

PackReader& ObjectReader::reader(int worker) {
  if (!readers_[worker]) readers_[worker] = std::make_unique<PackReader>(*repository_.backend);
  return *readers_[worker];
}

void ObjectReader::prefetch(std::span<const Job> jobs, int worker) {
  for (const Stretch& stretch : stretches_of(jobs, kTaskBytes, 0)) {
    if (stretch.size <= PackReader::kMaxRead) continue;
    try_to([&] {
      reader(worker).prefetch(stretch.pack, stretch.offset, stretch.size);
      return ByteSpan();
    });
  }
}

void ObjectReader::run(std::span<const Job> jobs, std::span<const Address> addresses,
                       const Deliver& deliver, int worker, std::vector<std::size_t>& failed) {
  constexpr std::uint64_t kCheaperThanASystemCall = 4096;
  PackReader& packs = reader(worker);
  for (const Stretch& stretch : stretches_of(jobs, PackReader::kMaxRead, kCheaperThanASystemCall)) {
    const auto stored =
        try_to([&] { return packs.read(stretch.pack, stretch.offset, stretch.size); });
    for (const Job& job : slice(jobs, stretch.jobs)) {
      const Slot& slot = job.copy.slot;
      const auto decode = [&] {
        return packs.decode(addresses[job.index], slot,
                            stored->subspan(slot.offset - stretch.offset, slot.stored_size));
      };
      if (const auto bytes = stored ? try_to(decode) : std::nullopt) {
        deliver(job.index, *bytes, worker);
      } else {
        failed.push_back(job.index);
      }
    }
  }
}

ByteSpan ObjectReader::recover(const Address& address, Form form) {
  std::string problem = "is in no readable pack";
  std::exception_ptr io_failure;
  for (int attempt = 0; attempt < 3; ++attempt) {
    const auto copies = catalog_.query([&](Index& index) { return index.copies(address); });
    for (const Copy& copy : copies) {
      try {
        if (copy.slot.form != form) throw CorruptError("it is another form of object");
        return reader(0).fetch(address, copy);
      } catch (const CorruptError& error) {
        problem = fmt::format("in {} is damaged ({})", pack_file(copy.pack), error.what());
      } catch (const IoError&) {
        io_failure = std::current_exception();
      }
    }
    if (attempt == 0) {
      catalog_.refresh();
    } else if (copies.empty() && !std::exchange(rebuilt_index_, true)) {
      catalog_.distrust_index();
    } else {
      break;
    }
  }
  if (io_failure) std::rethrow_exception(io_failure);
  throw CorruptError(fmt::format(
      "in the store {}, the {} {} {}; restore the pack from a backup, or load another snapshot",
      quote(repository_.backend->location()), form == Form::kChunk ? "chunk" : "node",
      address.hex().substr(0, 16), problem));
}

}  // namespace tensorcas
