#include "store/object_writer.h"

#include <algorithm>

#include "store/text.h"

namespace tensorcas {

ObjectWriter::ObjectWriter(const Repository& repository, Reuse reuse,
                           std::shared_ptr<Marker> marker)
    : repository_(repository),
      reuse_(reuse),
      catalog_(repository),
      marker_(marker ? std::move(marker)
                     : std::make_shared<Marker>(*repository.backend, catalog_.position())),
      packs_(*repository.backend, *marker_, repository.write_buffer_size()),
      workers_(repository.options.threads),
      reliance_(catalog_, *repository.backend, marker_->position()) {}

bool ObjectWriter::holds_all(std::span<const Address> addresses) {
  const std::lock_guard lock(mutex_);
  return std::all_of(addresses.begin(), addresses.end(),
                     [&](const Address& address) { return held_.contains(address); });
}

void ObjectWriter::write(const Address& address, Form form, ByteSpan bytes, Elements elements,
                         int worker) {
  add(repository_.options.compression == Compression::kAuto
          ? worker_at(worker).encoder.whole(address, form, bytes, elements)
          : ObjectEncoder::raw(address, form, bytes));
}

bool ObjectWriter::write_after(const Address& parent, const Address& address, ByteSpan bytes,
                               Elements elements, int worker) {
  Worker& tools = worker_at(worker);
  auto found = find_parent(parent, address);
  if (found && !elements.is_document() && found->base_copy().slot.size != bytes.size())
    found.reset();
  const auto base = !found ? std::nullopt : unless_unreadable([&] {
    return tools.stored.fetch(found->base_address(), {found->base_copy()});
  });
  if (!found || !base) {
    write(address, Form::kChunk, bytes, elements, worker);
    return false;
  }
  const EncodedObject object = tools.encoder.after(*found, *base, address, bytes, elements);
  if (object.entry.slot.base() != nullptr) {
    const std::lock_guard lock(mutex_);
    reliance_.count_on_base(found->base_address(), found->base_copy());
  }
  add(object);
  return object.entry.slot.lineage.has_value();
}

void ObjectWriter::write_encoded(const EncodedObject& object, ByteSpan bytes, int worker) {
  const auto& [address, slot] = object.entry;
  bool stays = repository_.options.compression == Compression::kAuto;
  if (stays && slot.base() != nullptr) {
    const auto base = find_parent(*slot.base(), address);
    stays = base && !base->source.base && is_sound(base->address, worker);
    const std::lock_guard lock(mutex_);
    if (base && stays) reliance_.count_on_base(base->address, base->source.copy);
  }
  if (stays) return add(object);
  write(address, slot.form, bytes, slot.lineage ? slot.lineage->elements : Elements{}, worker);
}

std::uint64_t ObjectWriter::flush() {
  written_ = packs_.finish();
  std::uint64_t bytes = 0;
  for (const PackRef& pack : written_) bytes += pack.size;
  return bytes;
}

void ObjectWriter::commit(const std::string& what, const Decide& decide) {
  const FindName find = [&](const Name& name) {
    return catalog_.query([&](Index& index) { return index.names().find(name); });
  };
  catalog_.commit([&] {
    const auto revived = reliance_.confirm();
    if (!revived || !std::ranges::all_of(written_, [&](auto& pack) { return may_add(pack); })) {
      throw ConflictError(what +
                          " was not saved, because a pack that it needs was deleted from the store "
                          "meanwhile; save it again");
    }
    packs_.withdraw();  // The log has just shown that no earlier attempt got through.
    NameChanges names = decide(find);
    std::vector<Change> changes = suspects_.changes(catalog_);
    for (const PackRef& pack : *revived) changes.emplace_back(AddPack{pack});
    for (const PackRef& pack : written_) changes.emplace_back(AddPack{pack});
    for (Name& name : names.removed) changes.emplace_back(RemoveName{std::move(name)});
    for (NameRecord& record : names.set) changes.emplace_back(SetName{std::move(record)});
    packs_.offer();
    return changes;
  });
  packs_.accepted();
}

std::vector<std::uint8_t> ObjectWriter::look_up(std::span<const Address> addresses,
                                                bool claim_missing, int worker) {
  std::unique_lock lock(mutex_);
  std::vector<Address> unknown;
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    if (held_.contains(addresses[i])) continue;
    unknown.push_back(addresses[i]);
    positions.push_back(i);
  }
  auto missing = reliance_.count_on(unknown);
  if (reuse_ == Reuse::kVerified) {
    lock.unlock();
    for (std::size_t i = 0; i < unknown.size(); ++i) {
      if (missing[i] == 0 && !is_sound(unknown[i], worker)) missing[i] = 1;
    }
    lock.lock();
  }
  std::vector<std::uint8_t> flags(addresses.size());
  for (std::size_t i = 0; i < unknown.size(); ++i) {
    const bool is_first = (missing[i] != 0 && !claim_missing) || held_.insert(unknown[i]).second;
    flags[positions[i]] = is_first ? missing[i] : 0;
  }
  return flags;
}

bool ObjectWriter::is_sound(const Address& address, int worker) {
  std::unique_lock lock(mutex_);
  const auto source = reliance_.find(address);
  lock.unlock();
  if (!source) return false;
  if (unless_unreadable([&] { return worker_at(worker).stored.fetch(address, *source); }))
    return true;
  lock.lock();
  suspects_.add(*source);
  return false;
}

ObjectWriter::Worker& ObjectWriter::worker_at(int index) {
  if (!workers_[index]) workers_[index].reset(new Worker{{}, PackReader(*repository_.backend)});
  return *workers_[index];
}

std::optional<ParentChunk> ObjectWriter::find_parent(const Address& address, const Address& child) {
  const std::lock_guard lock(mutex_);
  const auto source = reliance_.find(address);
  // Only a whole copy heals the deltas of one that is lost.
  if (!source || catalog_.query([&](Index& index) { return index.may_be_a_base(child); })) {
    return std::nullopt;
  }
  return ParentChunk{address, *source};
}

void ObjectWriter::add(const EncodedObject& object) {
  packs_.add(object.entry, object.bytes);
  if (object.entry.slot.form == Form::kChunk) new_chunk_bytes_ += object.entry.slot.size;
}

/// The log knows one of this transaction's packs only if gc took it for abandoned.
bool ObjectWriter::may_add(const PackRef& pack) {
  if (catalog_.query([&](Index& index) { return index.pack(pack.id); })) return false;
  const auto file = repository_.backend->open(pack_file(pack.id));
  return file && file->size() == pack.size;
}

}  // namespace tensorcas
