#include "store/read/route.h"

#include "support/checksum.h"
#include "support/unless_damaged.h"

namespace tensorcas {

std::uint64_t Route::stored_size() const {
  std::uint64_t size = 0;
  for (const Step& step : steps) size += step.copy.slot.stored_size;
  return size;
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
