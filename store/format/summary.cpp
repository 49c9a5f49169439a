#include "store/format/summary.h"

#include "store/format/meta.h"
#include "support/checksum.h"

namespace tensorcas {
namespace {

constexpr std::string_view kSummaryMagic = "tcas.sum";

}  // namespace

std::optional<std::uint64_t> Summary::checksum_of(std::uint64_t record) const {
  if (record > number || number - record >= checksums.size()) return std::nullopt;
  return checksums[checksums.size() - 1 - (number - record)];
}

Bytes Summary::encode() const {
  WireWriter out;
  out.raw(bytes_of(kSummaryMagic)).put(number).array<std::uint64_t>(checksums).put(first_fenced);
  out.array<Fence>(fences).array<WrittenOff>(written_off).count(packs.size());
  for (const PackStatus& pack : packs) put_pack_status(out, pack);
  out.count(names.size());
  for (const NameRecord& name : names) {
    WireWriter field;
    put_name_record(field, name);
    out.sized(field.bytes());
  }
  for (const auto& [snapshot, pages] : manifests) put_pages(out.put(snapshot), pages);
  return out.put(checksum(out.bytes())).take();
}

Summary Summary::decode(ByteSpan bytes) {
  constexpr const char* kWhat = "a summary of the log";
  WireReader file(bytes, kWhat);
  const ByteSpan covered = file.raw(bytes.size() - std::min(bytes.size(), sizeof(std::uint64_t)));
  file.expect(checksum(covered) == file.get<std::uint64_t>(), "its checksum fails");

  WireReader in(covered, kWhat);
  in.expect(text_of(in.raw(kSummaryMagic.size())) == kSummaryMagic, "it is something else");
  Summary summary{in.get<std::uint64_t>(), in.array<std::uint64_t>(), in.get<std::uint64_t>(),
                  in.array<Fence>(), in.array<WrittenOff>()};
  in.expect(!summary.checksums.empty() && !summary.fences.empty(), "it has no record");
  for (auto count = in.get<std::uint32_t>(); count > 0; --count)
    summary.packs.push_back(get_pack_status(in));
  for (auto count = in.get<std::uint32_t>(); count > 0; --count) {
    WireReader field(in.sized(), kWhat);
    in.expect(is_valid_meta(summary.names.emplace_back(get_name_record(field)).meta),
              "it holds invalid meta");
  }
  while (!in.at_end()) summary.manifests.push_back({in.get<Address>(), get_pages(in)});
  return summary;
}

}  // namespace tensorcas
