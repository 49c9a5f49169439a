#include "store/save/object_writer.h"

#include <fmt/core.h>

#include <algorithm>

#include "store/backends/distance.h"
#include "support/text.h"

namespace tensorcas {
namespace {

[[noreturn]] void refuse_commit(const std::string& what) {
  throw ConflictError(what +
                      " was not saved, because a pack that it needs was deleted from the store "
                      "meanwhile; save it again");
}

}  // namespace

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
  for (const PackRef& pack : others_packs_) bytes += pack.size;
  return bytes;
}

void ObjectWriter::commit(const std::string& what, const Decide& decide) {
  const FindName find = [&](const Name& name) {
    return catalog_.query([&](Index& index) { return index.names().find(name); });
  };
  log_broken_packs();
  catalog_.commit([&] {
    const std::vector<PackRef> revived = confirm(what);
    packs_.withdraw();  // The log has just shown that no earlier attempt got through.
    NameChanges names = decide(find);
    std::vector<Change> changes = suspects_.changes(catalog_);
    for (const PackRef& pack : revived) changes.emplace_back(AddPack{pack});
    for (const PackRef& pack : others_packs_) changes.emplace_back(AddPack{pack});
    for (const PackRef& pack : written_) changes.emplace_back(AddPack{pack});
    for (Name& name : names.removed) changes.emplace_back(RemoveName{std::move(name)});
    for (NameRecord& record : names.set) changes.emplace_back(SetName{std::move(record)});
    packs_.offer();
    return changes;
  });
  packs_.accepted();
  try {
    in_lanes(backend(), others_markers_.size(),
             [&](std::size_t i) { backend().remove(others_markers_[i].file()); });
  } catch (const IoError&) {
    return;  // The commit stands, and they expire.
  }
}

Handover ObjectWriter::hand_over(const std::string& what) {
  log_broken_packs();
  catalog_.commit([&] { return suspects_.changes(catalog_); });
  confirm(what);
  // Packs that came after gc had taken the marker would be left without any to explain them.
  if (!backend().open(marker_->info().file())) refuse_commit(what);
  packs_.offer();
  marker_->lend();
  return {marker_->info(), written_, reliance_.packs()};
}

void ObjectWriter::take_over(std::span<const Handover> others, std::span<const Address> objects) {
  for (const auto& [marker, written, counted_on] : others) {
    others_markers_.push_back(marker);
    others_packs_.insert(others_packs_.end(), written.begin(), written.end());
    reliance_.take_over(counted_on);
  }
  held_.insert(objects.begin(), objects.end());
  const auto missing = find_missing(others_packs_, backend().lag());
  if (!missing) return;
  throw ConflictError(fmt::format(
      "a part's {} is not in the store {}; give every process the same store, on storage that "
      "they share, and keep gc's grace longer than a save",
      pack_file(missing->id), quote(backend().location())));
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
  const auto bytes = unless_unreadable([&] {
    return unless_damaged([&] { return worker_at(worker).stored.fetch(address, *source); });
  });
  if (!bytes || *bytes) return bytes.has_value();  // A refusal says nothing about the pack.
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

/// That makes confirm() read what it needs of them, and the next attempt write it again.
void ObjectWriter::log_broken_packs() {
  const std::vector<PackId> broken = reliance_.broken_packs();
  for (const PackId& pack : broken) suspects_.add(pack);
  if (!broken.empty()) catalog_.commit([&] { return suspects_.changes(catalog_); });
}

std::vector<PackRef> ObjectWriter::confirm(const std::string& what) {
  // The log knows an uncommitted pack only if gc took it for abandoned.
  const bool is_abandoned = catalog_.query([&](Index& index) {
    const auto is_known = [&](const PackRef& pack) { return index.pack(pack.id).has_value(); };
    return std::ranges::any_of(written_, is_known) || std::ranges::any_of(others_packs_, is_known);
  });
  auto revived = reliance_.confirm();
  if (!revived || is_abandoned || find_missing(written_, {})) refuse_commit(what);
  return std::move(*revived);
}

std::optional<PackRef> ObjectWriter::find_missing(std::span<const PackRef> packs,
                                                  std::chrono::milliseconds lag) {
  std::atomic<const PackRef*> missing = nullptr;
  in_lanes(backend(), packs.size(), [&](std::size_t i) {
    const auto is_there = [&] {
      const auto file = backend().open(pack_file(packs[i].id));
      return file && file->size() == packs[i].size;
    };
    if (missing == nullptr && !eventually(lag, is_there)) missing = &packs[i];
  });
  return missing != nullptr ? std::optional(*missing) : std::nullopt;
}

}  // namespace tensorcas
