#include "store/load/pack_reader.h"

#include "kernels/cpu/blake3.h"
#include "store/format/node_format.h"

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

ByteSpan PackReader::decode(const Address& address, const Source& source, ByteSpan stored,
                            std::byte* room) {
  const Slot& slot = source.copy.slot;
  ByteSpan base;
  if (source.base) {
    if (!bases_) bases_ = std::make_unique<PackReader>(backend_);
    try {
      base = bases_->fetch(*slot.base(), {*source.base});
    } catch (const CorruptError& error) {
      throw CorruptError("for its base in " + pack_file(source.base->pack) + ", " + error.what());
    }
  }
  const ByteSpan bytes = decoder_.decode({slot.codec, stored}, slot.size, base, room);
  if (object_checksum(address, bytes) != slot.checksum) throw CorruptError("its checksum fails");
  if (source.copy.is_suspect &&
      address != (slot.form == Form::kNode ? hash_node(bytes) : kernels::blake3(bytes))) {
    throw CorruptError("its bytes have another address");
  }
  return bytes;
}

bool PackReader::is_sound(const Address& address, Source source) {
  source.copy.is_suspect = true;
  return unless_damaged([&] { return fetch(address, source); }).has_value();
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
