#include "store/log/mended_pack.h"

#include <algorithm>

#include "store/format/parity.h"
#include "support/unless_damaged.h"

namespace tensorcas {

std::size_t read_from_pack(FileReader& file, std::uint64_t offset, MutableByteSpan into,
                           decltype(&FileReader::read) read) {
  for (bool is_retry = false;; is_retry = true) {
    try {
      return (file.*read)(offset, into);
    } catch (const IoError& error) {
      if (error.code() != EIO) throw;
      if (is_retry) throw CorruptError(error.what());
    }
  }
}

void read_what_is_left(FileReader& file, std::uint64_t offset, MutableByteSpan into) {
  const auto count = unless_damaged([&] { return read_from_pack(file, offset, into); });
  if (count || into.size() <= kShardSize) {
    std::ranges::fill(into.subspan(count.value_or(0)), std::byte{0});
    return;
  }
  const std::size_t half = std::max(kShardSize, into.size() / kShardSize / 2 * kShardSize);
  read_what_is_left(file, offset, into.first(half));
  read_what_is_left(file, offset + half, into.subspan(half));
}

MendedPack::MendedPack(Backend& backend, const PackRef& pack)
    : backend_(backend),
      pack_(pack),
      body_size_(body_size(pack)),
      data_(std::min(body_size_, kGroupSize)) {}

std::unique_ptr<MendedPack> MendedPack::open(Backend& backend, const PackId& id,
                                             std::optional<std::uint64_t> size) {
  if (id.home == PackId::kWithoutParity) return nullptr;
  auto file = backend.open(pack_file(id));
  const PackRef pack{id, size.value_or(file ? file->size() : 0)};
  if (has_twin(pack)) return open_twins(backend, id, file.get());
  if (!file || !size_without_parity(pack.size)) return nullptr;
  std::unique_ptr<MendedPack> mended(new MendedPack(backend, pack));
  mended->has_met_damage_ = file->size() != pack.size;
  mended->file_ = std::move(file);
  return mended;
}

std::unique_ptr<MendedPack> MendedPack::open_twins(Backend& backend, const PackId& id,
                                                   FileReader* file) {
  const auto read_whole = [](FileReader* twin) {
    Bytes bytes(twin != nullptr ? std::min(twin->size(), kLargestTwinnedPack) : 0);
    if (twin != nullptr) read_what_is_left(*twin, 0, bytes);
    return bytes;
  };
  const Bytes first = read_whole(file);
  const Bytes spare = read_whole(backend.open(twin_file(id)).get());
  const Bytes& sound = is_sound_twin(first) ? first : spare;
  if (!is_sound_twin(sound)) return nullptr;
  std::unique_ptr<MendedPack> mended(new MendedPack(backend, {id, sound.size()}));
  mended->twin_ = sound;
  // A spare is not synced, so a power cut can leave it missing or empty.
  mended->has_met_damage_ = first != sound || (spare != sound && !spare.empty());
  return mended;
}

std::size_t MendedPack::read(std::uint64_t offset, MutableByteSpan into) {
  std::size_t done = 0;
  while (done < into.size() && offset + done < body_size_) {
    const ByteSpan rest = group((offset + done) / kGroupSize).subspan((offset + done) % kGroupSize);
    const std::size_t count = std::min(rest.size(), into.size() - done);
    std::copy_n(rest.begin(), count, &into[done]);
    done += count;
  }
  return done;
}

bool MendedPack::scan() {
  for (std::uint64_t at = 0; at < body_size_; at += kGroupSize) group(at / kGroupSize);
  return has_met_damage_;
}

void MendedPack::rewrite() {
  if (has_twin(pack_)) {
    for (const std::string& name : {pack_file(pack_.id), twin_file(pack_.id)})
      backend_.put(name, twin_);
    return;
  }
  const auto file = backend_.create(pack_file(pack_.id));
  ParityEncoder parity;
  for (std::uint64_t at = 0; at < body_size_; at += kGroupSize) {
    const ByteSpan data = group(at / kGroupSize);
    parity.add(data);
    file->append(data);
  }
  file->append(parity.finish());
  file->publish();
}

ByteSpan MendedPack::group(std::uint64_t number) {
  if (has_twin(pack_)) return ByteSpan(twin_).first(body_size_);
  const GroupRanges ranges = ranges_of_group(body_size_, number);
  const MutableByteSpan data(data_.data(), ranges.data.size);
  if (group_ == number) return data;
  group_.reset();
  Bytes parity(ranges.parity.size);
  Bytes checksums(ranges.checksums.size);
  read_what_is_left(*file_, ranges.data.offset, data);
  read_what_is_left(*file_, ranges.parity.offset, parity);
  read_what_is_left(*file_, ranges.checksums.offset, checksums);
  if (mend_group(data, parity, checksums)) has_met_damage_ = true;
  group_ = number;
  return data;
}

}  // namespace tensorcas
