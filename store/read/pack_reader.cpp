#include "store/read/pack_reader.h"

namespace tensorcas {

ByteSpan PackReader::read(const PackId& pack, std::uint64_t offset, std::size_t size,
                          bool with_neighbours) {
  FileReader* file = open(pack);
  if (file == nullptr) throw CorruptError("the file is missing");
  const MutableByteSpan bytes = room(size);
  const auto how = with_neighbours ? &FileReader::read_among_others : &FileReader::read;
  if (read_from_pack(*file, offset, bytes, how) != size)
    throw CorruptError("the file is missing or cut short");
  return bytes;
}

MutableByteSpan PackReader::room(std::size_t size) {
  if (size > capacity_) {
    buffer_ = AlignedBuffer(size);
    capacity_ = size;
  }
  return {buffer_.data(), size};
}

void PackReader::prefetch(const PackId& pack, std::uint64_t offset, std::uint64_t size) {
  if (FileReader* file = open(pack)) file->prefetch(offset, size);
}

void PackReader::decode(std::span<const StoredObject> objects,
                        const BatchCodec::Take<DecodeResult>& take) {
  std::vector<DecodeJob> jobs;
  jobs.reserve(objects.size());
  for (const auto& [address, location, bytes, into] : objects) {
    const Slot& slot = location.copy.slot;
    jobs.push_back({{slot.codec, bytes}, {into, slot.size}, checksum_seed(address), slot.checksum});
  }
  const auto base_of = [&](std::size_t i) { return fetch_base(objects[i].location); };
  codec_->decode(jobs, base_of, [&](std::size_t i, const DecodeResult& result) {
    const Copy& copy = objects[i].location.copy;
    if (result.failure || !copy.is_suspect ||
        objects[i].address == address_of(copy.slot.form, result.bytes)) {
      return take(i, result);
    }
    take(i, {{}, std::make_exception_ptr(CorruptError("its bytes have another address"))});
  });
}

PackReader::Fetched PackReader::fetch_both(const Address& address, const Location& location) {
  const auto& [pack, slot, is_suspect] = location.copy;
  try {
    return decode(address, location, read(pack, slot.offset, slot.stored_size, true));
  } catch (const CorruptError&) {
    if (const auto mended = mend(address, location)) return *mended;
    throw;
  }
}

std::optional<PackReader::Fetched> PackReader::mend(const Address& address,
                                                    const Location& location) {
  const auto& [pack, slot, is_suspect] = location.copy;
  if (!mending_ || mending_->id() != pack) mending_ = MendedPack::open(backend_, pack);
  const MutableByteSpan stored = room(slot.stored_size);
  if (!mending_ || mending_->read(slot.offset, stored) != stored.size()) return std::nullopt;
  const auto fetched = unless_damaged([&] { return decode(address, location, stored); });
  if (fetched && mending_->has_met_damage()) mended_.insert(pack);
  return fetched;
}

std::set<PackId> PackReader::take_mended() {
  if (bases_) mended_.merge(bases_->take_mended());
  return std::exchange(mended_, {});
}

std::set<PackId> PackReaders::take_mended() {
  std::set<PackId> mended;
  for (const auto& reader : readers_) {
    if (reader) mended.merge(reader->take_mended());
  }
  return mended;
}

PackReader::Fetched PackReader::decode(const Address& address, const Location& location,
                                       ByteSpan stored) {
  ByteSpan bytes;
  decode({{{address, location, stored}}}, [&](std::size_t /*job*/, const DecodeResult& result) {
    if (result.failure) std::rethrow_exception(result.failure);
    bytes = result.bytes;
  });
  return {stored, bytes};
}

std::optional<ConstBuffer> PackReader::fetch_base(const Location& location) {
  if (!location.base) return std::nullopt;
  if (!bases_) bases_ = std::make_unique<PackReader>(backend_);
  try {
    const ByteSpan base = bases_->fetch(*location.copy.slot.base(), {*location.base});
    return ConstBuffer{base.data(), base.size()};
  } catch (const CorruptError& error) {
    throw CorruptError("for its base in " + pack_file(location.base->pack) + ", " + error.what());
  }
}

bool PackReader::is_sound(const Address& address, Location location) {
  location.copy.is_suspect = true;
  return unless_damaged([&] { return fetch(address, location); }).has_value();
}

FileReader* PackReader::open(const PackId& pack) {
  const std::size_t most_open = backend_.is_remote() ? 64 : 4;  // Those need no descriptor.
  for (const auto& [id, file] : recent_) {
    if (id == pack) return file.get();
  }
  auto file = backend_.open_sized(pack_file(pack), 2 * kLargestPack);
  if (!file) return nullptr;
  if (recent_.size() == most_open) recent_.erase(recent_.begin());
  return recent_.emplace_back(pack, std::move(file)).second.get();
}

}  // namespace tensorcas
