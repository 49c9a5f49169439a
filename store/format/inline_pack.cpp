#include "store/format/inline_pack.h"

#include "store/format/parity.h"
#include "support/aligned_buffer.h"
#include "support/checksum.h"

namespace tensorcas {

std::uint64_t InlinePack::file_size(std::size_t record_size) const {
  const std::uint64_t body = objects.size() + record_size + sizeof(std::uint32_t) + table.size();
  const std::uint64_t twinned = body + sizeof(std::uint64_t);
  if (twinned <= kLargestTwinnedPack) return twinned;
  return size_with_parity((body + kShardSize - 1) / kShardSize * kShardSize);
}

Bytes InlinePack::encode(ByteSpan record) const {
  const PackRef pack{id.in_record(1), file_size(record.size())};
  const Bytes end = WireWriter().raw(record).count(record.size()).raw(table).take();
  const AlignedBuffer buffer(body_size(pack));
  const MutableByteSpan body(buffer.data(), body_size(pack));
  const auto padding = std::ranges::copy(objects, body.begin()).out;
  std::fill(padding, std::ranges::copy_backward(end, body.end()).out, std::byte{0});
  if (has_twin(pack)) return WireWriter().raw(body).put(checksum(body)).take();
  ParityEncoder parity;
  parity.add(body);
  const Bytes rest = parity.finish();
  Bytes file;
  file.reserve(pack.size);
  file.insert(file.end(), body.begin(), body.end());
  file.insert(file.end(), rest.begin(), rest.end());
  return file;
}

bool is_sound_twin(ByteSpan file) {
  if (file.size() < kPackTrailerSize) return false;
  WireReader in(file, "a pack");
  const std::uint64_t expected = checksum(in.raw(file.size() - sizeof expected));
  return in.get<std::uint64_t>() == expected;
}

}  // namespace tensorcas
