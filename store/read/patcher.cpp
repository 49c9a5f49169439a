#include "store/read/patcher.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

#include "tensorcas/hash.h"

namespace tensorcas {
namespace {

constexpr std::size_t kChunksPerTask = 8;

ConstBuffer readable(const MutableBuffer& buffer) {
  return {buffer.data, buffer.size, buffer.device, buffer.stream};
}

std::shared_ptr<HostChunk> host_copy(ByteSpan bytes) {
  auto chunk = std::make_shared<HostChunk>(bytes.size());
  std::ranges::copy(bytes, chunk->memory.data());
  return chunk;
}

/// The checksum of a delta's result also vouches for its base. But arrays of integers that differ
/// only in their order can have the same checksum, so such a base has to be hashed.
bool checks_its_start(const Route& route) {
  if (route.steps.empty()) return false;
  const auto kind = route.steps.front().copy.slot.lineage.value_or(Lineage()).elements.kind;
  return kind == Elements::Kind::kFloats || kind == Elements::Kind::kHalfFloats;
}

}  // namespace

Patcher::Patcher(const StoreContext& store, ObjectReader& objects, Progress& progress,
                 const Hooks& hooks)
    : store_(store),
      objects_(objects),
      progress_(progress),
      hooks_(hooks),
      cache_(objects.session().cache.get()),
      deltas_(store, objects),
      decoders_(computing_threads(store)),
      edits_(std::make_unique<Patch::Edits>(store, hooks)) {}

void Patcher::add(const StorageRead& read, const StoredStorage& storage) {
  for_each_piece(read, storage, [&](const ChunkPiece& piece) {
    pieces_.push_back({piece, read.may_be_held && piece.into.size == piece.chunk_size});
  });
}

void Patcher::write(Delivery& rest) {
  writes_at_once_ = true;
  patch_held_chunks();
  for (const Piece& piece : pieces_)
    rest.add({piece.chunk, piece.skip, piece.into}, {piece.chunk_size, {piece.chunk}});
}

Patch Patcher::prepare() {
  patch_held_chunks();
  stage();
  return Patch(std::move(edits_));
}

void Patcher::patch_held_chunks() {
  if (cache_ != nullptr) {
    for (const Piece& piece : pieces_) {
      if (piece.may_be_held) cache_->note_chunk_at(piece.into.data, piece.chunk);
    }
    patch(remembered(), /*is_guess=*/true);
  }
  // Hashing takes about as long as reading from a fast disk, and much less than a download.
  const bool hashes_all = cache_ != nullptr || store_.backend->is_remote();
  patch(hashed(hashes_all ? std::vector(pieces_.size(), true) : worth_hashing()), false);
}

Patcher::Held Patcher::remembered() const {
  Held held(pieces_.size());
  for (std::size_t i = 0; i < pieces_.size(); ++i) {
    const Address* last = cache_->chunk_at(pieces_[i].into.data);
    if (pieces_[i].may_be_held && last != nullptr && *last != pieces_[i].chunk) held[i] = *last;
  }
  return held;
}

Patcher::Held Patcher::hashed(const std::vector<bool>& chosen) {
  std::vector<std::size_t> positions;
  std::vector<ConstBuffer> buffers;
  for (std::size_t i = 0; i < pieces_.size(); ++i) {
    if (!chosen[i] || !pieces_[i].may_be_held) continue;
    positions.push_back(i);
    buffers.push_back(readable(pieces_[i].into));
  }
  Hooks hooks = hooks_;
  hooks.progress = [&](std::uint64_t /*done*/, std::uint64_t /*total*/) { progress_.advance(0); };
  const std::vector<Address> addresses = hash_chunks(buffers, computing_threads(store_), hooks);
  Held held(pieces_.size());
  for (std::size_t i = 0; i < positions.size(); ++i) held[positions[i]] = addresses[i];
  return held;
}

/// Cuts the memory into stretches, and hashes one chunk of each. The rest is worth hashing near
/// those that turn out to be of use. So memory that holds something unrelated is hardly hashed at
/// all.
std::vector<bool> Patcher::worth_hashing() {
  constexpr std::uint64_t kLongestStretch = 32 * kChunkSize;
  constexpr std::uint64_t kFewestStretches = 8;
  constexpr std::uint64_t kNear = 2;
  std::vector<std::uint64_t> ends;
  std::uint64_t total = 0;
  for (const Piece& piece : pieces_)
    ends.push_back(total += piece.may_be_held ? piece.into.size : 0);
  const std::uint64_t stretch =
      std::clamp<std::uint64_t>(total / kFewestStretches, 1, kLongestStretch);
  const auto piece_at = [&](std::uint64_t byte) {
    return static_cast<std::size_t>(std::ranges::upper_bound(ends, byte) - ends.begin());
  };

  std::vector<std::size_t> samples;
  std::vector<Address> wanted;
  std::vector<bool> is_sample(pieces_.size());
  for (std::uint64_t begin = 0; begin + stretch <= total; begin += stretch) {
    // Layers repeat, so a fixed offset could meet the same tensor of each.
    const double share = std::fmod(std::numbers::phi * static_cast<double>(samples.size() + 1), 1);
    samples.push_back(
        piece_at(begin + static_cast<std::uint64_t>(share * static_cast<double>(stretch))));
    wanted.push_back(pieces_[samples.back()].chunk);
    is_sample[samples.back()] = true;
  }
  const Held held = hashed(is_sample);
  const auto routes = deltas_.find(
      wanted, [&](std::size_t i, const Address& address) { return held[samples[i]] == address; });

  std::vector<bool> chosen(pieces_.size());
  for (std::uint64_t i = 0; i < routes.size(); ++i) {
    if (!routes[i]) continue;
    const std::size_t last = piece_at(std::min((i + kNear + 1) * stretch + stretch / 2, total) - 1);
    for (std::size_t k = piece_at((i - std::min(i, kNear)) * stretch); k <= last; ++k)
      chosen[k] = true;
  }
  return chosen;
}

void Patcher::patch(const Held& held, bool is_guess) {
  std::vector<std::size_t> known;
  std::vector<Address> wanted;
  std::vector<Address> starts;
  for (std::size_t i = 0; i < pieces_.size(); ++i) {
    const std::optional<Address>& start = held[i];
    if (!start) continue;
    known.push_back(i);
    wanted.push_back(pieces_[i].chunk);
    starts.push_back(*start);
  }
  std::vector<std::optional<Route>> found = deltas_.find(wanted, starts);

  std::vector<bool> is_done(pieces_.size());
  const auto finish = [&](std::size_t i, const Route& route) {
    is_done[i] = true;
    if (!writes_at_once_)
      edits_->rely_on({readable(pieces_[i].into), route.start, route.start_checksum});
    progress_.advance(pieces_[i].into.size);
  };
  struct Work {
    std::vector<std::size_t> positions;
    std::vector<MutableBuffer> places;
    std::vector<Route> routes;
  } on_host, on_gpus;
  for (std::size_t i = 0; i < known.size(); ++i) {
    std::optional<Route>& route = found[i];
    if (!route || (is_guess && !checks_its_start(*route))) continue;
    if (route->steps.empty()) {
      finish(known[i], *route);
      continue;
    }
    Work& work = pieces_[known[i]].into.device.is_cpu() ? on_host : on_gpus;
    work.positions.push_back(known[i]);
    work.places.push_back(pieces_[known[i]].into);
    work.routes.push_back(std::move(*route));
  }
  const auto finish_where = [&](const std::vector<std::uint8_t>& has_worked, const Work& work) {
    for (std::size_t i = 0; i < has_worked.size(); ++i) {
      if (has_worked[i] != 0) finish(work.positions[i], work.routes[i]);
    }
  };
  finish_where(patch_host(on_host.places, on_host.routes), on_host);
  finish_where(patch_gpus(on_gpus.places, on_gpus.routes), on_gpus);

  Pieces left;
  for (std::size_t i = 0; i < pieces_.size(); ++i) {
    if (!is_done[i]) left.push_back(pieces_[i]);
  }
  pieces_ = std::move(left);
}

std::vector<std::uint8_t> Patcher::patch_host(std::span<const MutableBuffer> places,
                                              std::span<Route> routes) {
  std::vector<std::uint8_t> has_worked(places.size());
  std::vector<std::vector<kernels::WordEdit>> changes(places.size());
  std::vector<std::shared_ptr<const HostChunk>> wholes(places.size());
  const auto patch_one = [&](std::size_t i, int worker) {
    // The caller's memory gets nothing that has not been checked.
    const MutableByteSpan held(static_cast<std::byte*>(places[i].data), places[i].size);
    const MutableByteSpan copy = decoders_.scratch(worker).first(held.size());
    std::memcpy(copy.data(), held.data(), held.size());
    if (!decoders_.follow(routes[i], copy, worker)) return;
    has_worked[i] = 1;
    if (writes_at_once_) {
      std::memcpy(held.data(), copy.data(), held.size());
    } else if (auto few = edits_along(routes[i], held, copy)) {
      changes[i] = std::move(*few);
    } else {
      wholes[i] = host_copy(copy);
    }
  };
  deltas_.read(routes, [&](IndexRange batch) {
    const auto patch_some = [&](IndexRange range, int worker) {
      for (std::size_t i = range.begin; i < range.end; ++i) patch_one(batch.begin + i, worker);
      progress_.advance(0, worker);
    };
    parallel_ranges(batch.end - batch.begin, kChunksPerTask, decoders_.count(), patch_some);
  });
  for (std::size_t i = 0; i < places.size(); ++i) {
    if (wholes[i]) edits_->overwrite(places[i], std::move(wholes[i]), 0);
    if (!changes[i].empty())
      edits_->change(static_cast<std::byte*>(places[i].data), std::move(changes[i]));
  }
  return has_worked;
}

std::vector<std::uint8_t> Patcher::patch_gpus(std::span<const MutableBuffer> places,
                                              std::span<Route> routes) {
  const Patching what = writes_at_once_ ? Patching::kWrite : Patching::kCheckOnly;
  const GpuDecodeOptions options{store_.gpu_batch_size(), store_.options.device_budget};
  std::vector<std::uint8_t> has_worked;
  deltas_.read(routes, [&](IndexRange batch) {
    const std::vector<std::uint8_t> flags =
        patch_on_gpus(slice(places, batch), slice(routes, batch), what, options, decoders_, hooks_);
    has_worked.insert(has_worked.end(), flags.begin(), flags.end());
    for (std::size_t i = batch.begin; i < batch.end && !writes_at_once_; ++i) {
      if (has_worked[i] != 0) edits_->follow(places[i], routes[i]);
    }
    progress_.advance(0);
  });
  return has_worked;
}

void Patcher::stage() {
  std::unordered_map<Address, std::size_t> positions;
  std::vector<Address> wanted;
  for (const Piece& piece : pieces_) {
    if (positions.try_emplace(piece.chunk, wanted.size()).second) wanted.push_back(piece.chunk);
  }
  std::vector<std::shared_ptr<const HostChunk>> chunks = from_cache(wanted);
  std::erase_if(wanted,
                [&](const Address& address) { return chunks[positions[address]] != nullptr; });
  const auto take = [&](std::size_t i, ByteSpan bytes, int worker) {
    chunks[positions.at(wanted[i])] = host_copy(bytes);
    progress_.advance(0, worker);
  };
  objects_.fetch(wanted, Form::kChunk, {take});

  for (const Piece& piece : pieces_) {
    const std::shared_ptr<const HostChunk>& chunk = chunks[positions[piece.chunk]];
    if (chunk->size != piece.chunk_size) {
      throw CorruptError("a storage is damaged: it has no room for the chunk " + piece.chunk.hex());
    }
    if (cache_ != nullptr && !piece.may_be_held) cache_->note_chunk(piece.chunk, chunk);
    edits_->overwrite(piece.into, chunk, piece.skip);
    progress_.advance(piece.into.size);
  }
}

/// Null for those that a follower has neither kept, nor can make from one that it has kept.
std::vector<std::shared_ptr<const HostChunk>> Patcher::from_cache(std::span<const Address> wanted) {
  std::vector<std::shared_ptr<const HostChunk>> chunks(wanted.size());
  if (cache_ == nullptr) return chunks;
  std::vector<std::optional<Route>> found = deltas_.find(
      wanted, [&](std::size_t /*i*/, const Address& address) { return !!cache_->chunk(address); });
  std::vector<std::size_t> positions;
  std::vector<Route> routes;
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    chunks[i] = cache_->chunk(wanted[i]);
    if (std::optional<Route>& route = found[i]; route && !chunks[i]) {
      positions.push_back(i);
      routes.push_back(std::move(*route));
    }
  }
  deltas_.read(routes, [&](IndexRange batch) {
    parallel_for(batch.end - batch.begin, decoders_.count(), [&](std::size_t k, int worker) {
      const std::size_t i = batch.begin + k;
      const std::shared_ptr<HostChunk> chunk = host_copy(cache_->chunk(routes[i].start)->bytes());
      if (decoders_.follow(routes[i], chunk->bytes(), worker)) chunks[positions[i]] = chunk;
      progress_.advance(0, worker);
    });
  });
  return chunks;
}

}  // namespace tensorcas
