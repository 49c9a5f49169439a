#include "store/parts/receipt.h"

#include "store/format/node_kinds.h"
#include "support/checksum.h"

namespace tensorcas {
namespace {

/// Seeds the checksum, so that processes whose builds disagree on the layout notice.
constexpr std::uint64_t kReceiptVersion = 3;

}  // namespace

Bytes Receipt::encode() const {
  WireWriter out;
  out.put(prepared.marker).array<PackRef>(prepared.written).array<ReusedPack>(prepared.reused);
  put_pages(out.put(new_bytes).put(downloaded_bytes), section);
  out.sized(shared.encode());
  for (const auto& [key, dtype, shape, box, device, storage] : shards) {
    put_key(out, key);
    out.text(dtype.name).put(dtype.size).array<std::int64_t>(shape);
    out.array<std::int64_t>(box.offsets).array<std::int64_t>(box.sizes).text(device).put(storage);
  }
  return WireWriter().put(checksum(out.bytes(), kReceiptVersion)).raw(out.bytes()).take();
}

Receipt Receipt::decode(ByteSpan bytes) {
  WireReader in(bytes, "a receipt");
  if (bytes.size() < sizeof(std::uint64_t) ||
      in.get<std::uint64_t>() != checksum(bytes.subspan(sizeof(std::uint64_t)), kReceiptVersion)) {
    throw InvalidArgumentError(
        "a receipt is not what a part gave; pass it on unchanged, and run the same tensorcas in "
        "every process");
  }
  Receipt receipt{{in.get<MarkerInfo>(), in.array<PackRef>(), in.array<ReusedPack>()},
                  in.get<std::uint64_t>(),
                  in.get<std::uint64_t>(),
                  get_pages(in),
                  ManifestSection::decode(in.sized())};
  while (!in.at_end()) {
    receipt.shards.push_back({get_key(in),
                              {in.text(), in.get<std::uint32_t>()},
                              in.array<std::int64_t>(),
                              {in.array<std::int64_t>(), in.array<std::int64_t>()},
                              in.text(),
                              in.get<Address>()});
  }
  return receipt;
}

}  // namespace tensorcas
