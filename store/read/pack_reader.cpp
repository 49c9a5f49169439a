#include "store/read/pack_reader.h"

#include <sys/resource.h>

#include <atomic>

#include "support/checksum.h"

namespace tensorcas {
namespace {

void check_address(const Address& address, const Copy& copy, ByteSpan bytes) {
  if (copy.is_suspect && address != address_of(copy.slot.form, bytes))
    throw CorruptError("its bytes have another address");
}

/// Each link of a chain may lie in another pack, and opening a file costs as much as applying a
/// sparse delta. So the readers of a process share some descriptors beyond their own few.
Lease spare_descriptor() {
  static std::atomic<std::uint64_t> taken = 0;  // It needs no lock, and so survives fork().
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  Lease lease(&taken, [](std::atomic<std::uint64_t>* count) { --*count; });
  return ++taken <= limit.rlim_cur / 4 ? lease : nullptr;
}

}  // namespace

ByteSpan PackReader::read(const PackId& pack, std::uint64_t offset, std::size_t size,
                          bool with_neighbours) {
  const MutableByteSpan bytes = room(size);
  read_into(pack, offset, bytes, with_neighbours);
  return bytes;
}

void PackReader::read_into(const PackId& pack, std::uint64_t offset, MutableByteSpan bytes,
                           bool with_neighbours) {
  FileReader* file = open(pack);
  if (file == nullptr) throw CorruptError("the file is missing");
  const auto how = with_neighbours ? &FileReader::read_among_others : &FileReader::read;
  if (read_from_pack(*file, offset, bytes, how) != bytes.size())
    throw CorruptError("the file is missing or cut short");
}

MutableByteSpan PackReader::room(std::size_t size) {
  if (size > capacity_) {
    buffer_ = AlignedBuffer(size);
    capacity_ = size;
  }
  return {buffer_.data(), size};
}

void PackReader::prefetch(const PackId& pack, std::uint64_t offset, std::uint64_t size) {
  unless_unreadable([&] {
    if (FileReader* file = open(pack)) file->prefetch(offset, size);
    return true;
  });
}

void PackReader::decode(std::span<const StoredObject> objects,
                        const BatchCodec::Take<DecodeResult>& take) {
  std::vector<DecodeJob> jobs;
  jobs.reserve(objects.size());
  for (const auto& [address, location, bytes, into] : objects) {
    const Slot& slot = location.copy.slot;
    jobs.push_back({{slot.codec, bytes}, {into, slot.size}, checksum_seed(address), slot.checksum});
  }
  const SmallLinks* links = read_small_links(objects);
  const auto base_of = [&](std::size_t i) {
    const auto at_hand =
        links != nullptr ? links->bases_of(i) : std::span<const std::byte* const>();
    const ByteSpan base = rebuild_base(objects[i].location, objects[i].into, at_hand);
    return std::optional(ConstBuffer{base.data(), base.size()});
  };
  codec_->decode(jobs, base_of, [&](std::size_t i, DecodeResult result) {
    try {
      if (!result.failure)
        check_address(objects[i].address, objects[i].location.copy, result.bytes);
    } catch (const CorruptError&) {
      result = {{}, std::current_exception()};
    }
    take(i, result);
  });
}

PackReader::Fetched PackReader::fetch_both(const Address& address, const Location& location) {
  const Copy& copy = location.copy;
  if (location.bases.empty()) return fetch_onto(address, copy, {});
  const auto fetched = unless_damaged([&] {
    const ByteSpan base = rebuild_base(location);
    return decode(address, copy, read(copy.pack, copy.slot.offset, copy.slot.stored_size, true),
                  base);
  });
  return fetched ? *fetched : fetch_onto(address, copy, rebuild_base_with_care(location));
}

PackReader::Fetched PackReader::fetch_onto(const Address& address, const Copy& copy,
                                           ByteSpan base) {
  try {
    return decode(address, copy, read(copy.pack, copy.slot.offset, copy.slot.stored_size, true),
                  base);
  } catch (const CorruptError&) {
    damaged_pack_ = copy.pack;
    if (const auto mended = mend(address, copy, base)) return *mended;
    throw;
  }
}

std::optional<PackReader::Fetched> PackReader::mend(const Address& address, const Copy& copy,
                                                    ByteSpan base) {
  const auto& [pack, slot, is_suspect] = copy;
  if (!mending_ || mending_->id() != pack) mending_ = MendedPack::open(backend_, pack);
  const MutableByteSpan stored = room(slot.stored_size);
  if (!mending_ || mending_->read(slot.offset, stored) != stored.size()) return std::nullopt;
  const auto fetched = unless_damaged([&] { return decode(address, copy, stored, base); });
  if (fetched && mending_->has_met_damage()) mended_.insert(pack);
  return fetched;
}

std::set<PackId> PackReaders::take_mended() {
  std::set<PackId> mended;
  for (const auto& reader : readers_) {
    if (reader) mended.merge(reader->take_mended());
  }
  return mended;
}

PackReader::Fetched PackReader::decode(const Address& address, const Copy& copy, ByteSpan stored,
                                       ByteSpan base) {
  const Slot& slot = copy.slot;
  ByteSpan bytes;
  codec_->decode(
      {{{{slot.codec, stored}, {nullptr, slot.size}, checksum_seed(address), slot.checksum}}},
      [&](std::size_t /*job*/) {
        return std::optional(ConstBuffer{base.data(), base.size()});
      },
      [&](std::size_t /*job*/, const DecodeResult& result) {
        if (result.failure) std::rethrow_exception(result.failure);
        bytes = result.bytes;
      });
  check_address(address, copy, bytes);
  return {stored, bytes};
}

PackReader::ChainMemory& PackReader::chain() {
  if (!chain_) chain_ = std::make_unique<ChainMemory>();
  return *chain_;
}

const SmallLinks* PackReader::read_small_links(std::span<const StoredObject> objects) {
  const auto has_links = [](const StoredObject& each) { return each.location.bases.size() > 2; };
  // What comes from a server is cached in blocks anyway.
  if (backend_.is_remote() || std::ranges::count_if(objects, has_links) < 2) return nullptr;
  std::vector<const Location*> chains;
  chains.reserve(objects.size());
  for (const StoredObject& object : objects) chains.push_back(&object.location);
  std::optional<SmallLinks>& links = chain().small_links;
  if (!links) links.emplace();
  links->read(chains, [&](const ReadRange& range, MutableByteSpan into) {
    return unless_unreadable([&] {
             read_into(range.pack, range.offset, into, /*with_neighbours=*/false);
             return true;
           })
        .has_value();
  });
  return &*links;
}

ByteSpan PackReader::rebuild_base(const Location& location, std::byte* into,
                                  std::span<const std::byte* const> at_hand) {
  if (location.bases.empty()) return {};
  if (backend_.is_remote() && is_long(location)) {
    constexpr std::uint64_t kBlock = std::uint64_t{1} << 20;
    for (std::size_t i = 1; i < location.bases.size(); ++i) {
      const Copy& delta = location.at(i);
      prefetch(delta.pack, delta.slot.offset / kBlock * kBlock, kBlock + kChunkSize);
    }
  }
  auto& [stored_memory, base_memory, decoder, small_links] = chain();
  const auto is_larger = [&](const Copy& link) {
    return std::max(link.slot.size, link.slot.stored_size) > location.copy.slot.size;
  };
  if (into == nullptr || location.any_of(is_larger)) into = base_memory.data();
  ByteSpan base;
  for (std::size_t i = location.bases.size(); i > 0; --i) {
    const Copy& link = location.at(i);
    const Slot& slot = link.slot;
    const std::byte* stored = at_hand.empty() ? nullptr : at_hand[i - 1];
    if (stored == nullptr) {
      std::byte* place = slot.codec == Codec::kRaw ? into : stored_memory.data();
      read_into(link.pack, slot.offset, {place, slot.stored_size}, /*with_neighbours=*/true);
      stored = place;
    }
    base = decoder.decode({slot.codec, {stored, slot.stored_size}}, slot.size, base, into);
    if (!link.is_suspect) continue;
    const Address& address = *location.at(i - 1).slot.base();
    if (checksum(base, checksum_seed(address)) != slot.checksum)
      throw CorruptError("its checksum fails");
    check_address(address, link, base);
  }
  return base;
}

ByteSpan PackReader::rebuild_base_with_care(const Location& location) {
  ByteSpan base;
  for (std::size_t i = location.bases.size(); i > 0; --i) {
    try {
      const ByteSpan bytes =
          fetch_onto(*location.at(i - 1).slot.base(), location.at(i), base).decoded;
      base = {chain().base.data(), std::ranges::copy(bytes, chain().base.data()).out};
    } catch (const CorruptError& error) {
      throw CorruptError("for its base in " + pack_file(location.at(i).pack) + ", " + error.what());
    }
  }
  return base;
}

bool PackReader::is_sound(const Address& address, Location location) {
  location.copy.is_suspect = true;
  return unless_damaged([&] { return fetch(address, location); }).has_value();
}

FileReader* PackReader::open(const PackId& pack) {
  const auto found = std::ranges::find(recent_, pack, &OpenPack::id);
  if (found != recent_.end()) {
    std::rotate(found, found + 1, recent_.end());
    return recent_.back().file.get();
  }
  auto file = backend_.open_sized(pack_file(pack), 2 * kLargestPack);
  if (!file) return nullptr;
  const std::size_t own = backend_.is_remote() ? 64 : 4;  // Those need no descriptor.
  const bool wants_more = chain_ && recent_.size() >= own && recent_.size() < kMostDepth + 8;
  Lease descriptor = wants_more ? spare_descriptor() : nullptr;
  if (recent_.size() >= own && !descriptor) {
    descriptor = std::move(recent_.front().descriptor);
    recent_.erase(recent_.begin());
  }
  return recent_.emplace_back(OpenPack{pack, std::move(file), std::move(descriptor)}).file.get();
}

}  // namespace tensorcas
