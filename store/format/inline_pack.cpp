#include "store/format/inline_pack.h"

#include "store/format/parity.h"
#include "support/aligned_buffer.h"
#include "support/checksum.h"

namespace tensorcas {

std::uint64_t InlinePack::file_size(std::size_t record_size) const {
  return pack_size_for(objects.size() + record_size + sizeof(std::uint32_t) + table.size());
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

}  // namespace tensorcas
