#include "store/read/route.h"

#include <cstring>

#include "store/codec/change_coder.h"
#include "support/checksum.h"
#include "support/unless_damaged.h"

namespace tensorcas {
namespace {

using WordEdits = std::vector<kernels::WordEdit>;

constexpr std::size_t kEditSize = sizeof(kernels::WordEdit::value);

/// Gives nothing unless every delta of the route lists what it changes.
std::optional<WordEdits> listed_edits(const Route& route, ByteSpan after, std::size_t most) {
  WordEdits edits;
  for (const auto& [address, copy, stored] : route.steps) {
    if (copy.slot.codec != Codec::kChanges) return std::nullopt;
    const auto changed = changed_elements({stored.get(), copy.slot.stored_size}, after.size());
    if (!changed) return std::nullopt;
    const std::size_t words = (changed->width + kEditSize - 1) / kEditSize;
    std::size_t next = edits.size();
    if (next + words * changed->positions.size() > most) return std::nullopt;
    edits.resize(next + words * changed->positions.size());
    for (const std::uint32_t position : changed->positions) {
      for (std::size_t word = 0; word < words; ++word) {
        kernels::WordEdit& edit = edits[next++];
        edit.position = static_cast<std::uint32_t>(position * changed->width / kEditSize + word);
        std::memcpy(&edit.value, &after[edit.position * kEditSize], kEditSize);
      }
    }
  }
  return edits;
}

}  // namespace

std::uint64_t Route::stored_size() const {
  std::uint64_t size = 0;
  for (const Step& step : steps) size += step.copy.slot.stored_size;
  return size;
}

std::optional<WordEdits> edits_along(const Route& route, ByteSpan before, ByteSpan after) {
  if (after.size() % kEditSize != 0) return std::nullopt;
  const std::size_t words = after.size() / kEditSize;
  const std::size_t most = words / 4;
  if (auto edits = listed_edits(route, after, most)) return edits;
  const AlignedBuffer memory(most * sizeof(kernels::WordEdit));
  const std::span room(reinterpret_cast<kernels::WordEdit*>(memory.data()), most);
  const auto count = kernels::find_word_edits(before.data(), after.data(), words, room);
  if (!count) return std::nullopt;
  return WordEdits(room.data(), room.data() + *count);
}

bool RouteDecoders::follow(const Route& route, MutableByteSpan bytes, int worker) {
  bool is_suspect = false;
  for (const Route::Step& step : route.steps) {
    const Slot& slot = step.copy.slot;
    if (!step.stored || slot.size != bytes.size()) return false;
    const Encoded delta{slot.codec, {step.stored.get(), slot.stored_size}};
    if (!unless_damaged(
            [&] { return of(worker).decoder.decode(delta, slot.size, bytes, bytes.data()); }))
      return false;
    is_suspect |= step.copy.is_suspect;
  }
  const Route::Step& last = route.steps.back();
  return checksum(bytes, checksum_seed(last.address)) == last.copy.slot.checksum &&
         (!is_suspect || address_of(Form::kChunk, bytes) == last.address);
}

RouteDecoders::Worker& RouteDecoders::of(int worker) {
  if (!workers_[worker]) workers_[worker] = std::make_unique<Worker>();
  return *workers_[worker];
}

}  // namespace tensorcas
