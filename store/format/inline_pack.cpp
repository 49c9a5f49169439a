#include "store/format/inline_pack.h"

#include "store/format/parity.h"
#include "support/checksum.h"

namespace tensorcas {

std::uint64_t InlinePack::file_size(std::size_t record_size) const {
  return pack_size_for(objects.size() + record_size + sizeof(std::uint32_t) + table.size());
}

ByteSpan InlinePack::encode(ByteSpan record, std::optional<AlignedBuffer>& memory) const {
  const PackRef pack{id.in_record(1), file_size(record.size())};
  const Bytes end = WireWriter().raw(record).count(record.size()).raw(table).take();
  const bool fits = pack.size <= room.size();
  if (!fits) std::copy(objects.begin(), objects.end(), memory.emplace(pack.size).data());
  const MutableByteSpan file(fits ? room.data() : memory->data(), pack.size);
  const MutableByteSpan body(file.data(), body_size(pack));
  const auto padding = body.subspan(objects.size()).begin();
  std::fill(padding, std::ranges::copy_backward(end, body.end()).out, std::byte{0});
  ParityEncoder parity;
  if (!has_twin(pack)) parity.add(body);
  const Bytes rest = has_twin(pack) ? WireWriter().put(checksum(body)).take() : parity.finish();
  std::copy(rest.begin(), rest.end(), file.data() + body.size());
  return file;
}

}  // namespace tensorcas
