#include "store/object_writer.h"

#include <fmt/core.h>

#include <algorithm>

#include "store/text.h"

namespace tensorcas {

ObjectWriter::ObjectWriter(const Repository& repository)
    : repository_(repository),
      packs_(*repository.backend, repository.write_buffer_size()),
      encoders_(repository.options.threads),
      catalog_(repository) {}

bool ObjectWriter::holds_all(std::span<const Address> addresses) {
  const std::lock_guard lock(mutex_);
  return std::all_of(addresses.begin(), addresses.end(),
                     [&](const Address& address) { return held_.contains(address); });
}

void ObjectWriter::write(const Address& address, Form form, ByteSpan bytes, Elements elements,
                         int worker) {
  Encoded encoded{Codec::kRaw, bytes};
  if (repository_.options.compression == Compression::kAuto) {
    if (!encoders_[worker]) encoders_[worker] = std::make_unique<Encoder>();
    encoded = encoders_[worker]->encode(bytes, elements);
  }
  packs_.add({address,
              {.checksum = object_checksum(address, bytes),
               .size = static_cast<std::uint32_t>(bytes.size()),
               .form = form,
               .codec = encoded.codec}},
             encoded.bytes);
  if (form == Form::kChunk) new_chunk_bytes_ += bytes.size();
}

std::uint64_t ObjectWriter::flush() {
  written_ = packs_.finish();
  std::uint64_t bytes = 0;
  for (const PackRef& pack : written_) bytes += pack.size;
  return bytes;
}

void ObjectWriter::commit(const NameRecord& record) {
  const auto require = [&](bool exists, const PackId& id) {
    if (exists) return;
    throw ConflictError(fmt::format(
        "{} was not saved, because {} was deleted from the store meanwhile; save it again",
        quote(record.name.text), pack_file(id)));
  };
  catalog_.commit([&] {
    for (const auto& [id, relied_on] : relied_on_) require(!relied_on || is_live(id), id);
    std::vector<Change> changes;
    for (const PackRef& pack : written_) {
      require(is_whole(pack), pack.id);
      changes.emplace_back(AddPack{pack});
    }
    changes.emplace_back(SetName{record});
    packs_.release();  // Even an append that reports a failure may have happened.
    return changes;
  });
}

std::vector<std::uint8_t> ObjectWriter::look_up(std::span<const Address> addresses,
                                                bool claim_missing) {
  const std::lock_guard lock(mutex_);
  const auto copies = catalog_.query([&](Index& index) {
    std::vector<std::vector<Copy>> found(addresses.size());
    for (std::size_t i = 0; i < addresses.size(); ++i) {
      if (!held_.contains(addresses[i])) found[i] = index.copies(addresses[i]);
    }
    return found;
  });

  std::vector<std::uint8_t> flags(addresses.size());
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    if (held_.contains(addresses[i])) continue;
    const bool stored = std::any_of(copies[i].begin(), copies[i].end(),
                                    [&](const Copy& copy) { return rely_on(copy.pack); });
    if (stored || claim_missing) held_.insert(addresses[i]);
    flags[i] = stored ? 0 : 1;
  }
  return flags;
}

bool ObjectWriter::rely_on(const PackId& id) {
  const auto known = relied_on_.find(id);
  if (known != relied_on_.end()) return known->second;
  return relied_on_[id] = is_live(id);
}

bool ObjectWriter::is_whole(const PackRef& pack) const {
  const auto file = repository_.backend->open(pack_file(pack.id));
  return file && file->size() == pack.size;
}

bool ObjectWriter::is_live(const PackId& id) {
  const auto pack = catalog_.query([&](Index& index) { return index.pack(id); });
  return pack && is_whole(*pack);
}

}  // namespace tensorcas
