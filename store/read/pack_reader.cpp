#include "store/read/pack_reader.h"

namespace tensorcas {

ByteSpan PackReader::read(const PackId& pack, std::uint64_t offset, std::size_t size) {
  return read_with(&FileReader::read, pack, offset, size);
}

ByteSpan PackReader::read(const Copy& copy) {
  return read_with(&FileReader::read_among_others, copy.pack, copy.slot.offset,
                   copy.slot.stored_size);
}

ByteSpan PackReader::read_with(decltype(&FileReader::read) read, const PackId& pack,
                               std::uint64_t offset, std::size_t size) {
  if (size > capacity_) {
    buffer_ = AlignedBuffer(size);
    capacity_ = size;
  }
  FileReader* file = open(pack);
  if (file == nullptr) throw CorruptError("the file is missing");
  const MutableByteSpan bytes(buffer_.data(), size);
  if (read_from_pack(*file, offset, bytes, read) != size)
    throw CorruptError("the file is cut short");
  return bytes;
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

ByteSpan PackReader::decode(const Address& address, const Location& location, ByteSpan stored) {
  ByteSpan bytes;
  decode({{{address, location, stored}}}, [&](std::size_t /*job*/, const DecodeResult& result) {
    if (result.failure) std::rethrow_exception(result.failure);
    bytes = result.bytes;
  });
  return bytes;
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
  auto file = backend_.open(pack_file(pack));
  if (!file) return nullptr;
  if (recent_.size() == most_open) recent_.erase(recent_.begin());
  return recent_.emplace_back(pack, std::move(file)).second.get();
}

}  // namespace tensorcas
