// Standalone artifacts in their binary form and in the store.
#include "clients/cache/framing.h"
#include "tensorcas/bundle.h"
#include "tensorcas/display.h"

namespace tensorcas::cache {
namespace {

constexpr std::string_view kCacheHeader = "CacheCompiledArtifact";
constexpr std::string_view kAotHeader = "AOTCompiledArtifact";
constexpr std::size_t kTorchKeySize = 32;
constexpr const char* kStandaloneKind = "standalone";

}  // namespace

Standalone Standalone::parse(ByteSpan binary) {
  FrameReader in(binary);
  const ByteSpan first = in.bytes();
  const bool is_aot = text_of(first) == kAotHeader;
  // PyTorch 2.8 wrote no header.
  Standalone artifact{copy_of(is_aot || text_of(first) == kCacheHeader ? in.bytes() : first)};
  if (artifact.torch_key.size() != kTorchKeySize)
    throw FormatError("it is not a standalone artifact of a known kind");
  if (!is_aot) artifact.key = in.text();
  artifact.payload = copy_of(in.bytes());
  in.expect_end();
  if (is_aot) return artifact;

  const Bundle bundle = Bundle::parse(artifact.payload);
  for (const Artifact& each : bundle.artifacts()) {
    if (each.type == "aot_autograd" && each.key == artifact.key) return artifact;
  }
  throw FormatError("it lacks its graph " + quote(artifact.key) + "; compile and save it again");
}

Bytes Standalone::serialize() const {
  if (torch_key.empty()) {
    throw InvalidArgumentError(
        "the artifact came unpacked, and so does not name its PyTorch build; export it unpacked, "
        "or import it from Python");
  }
  FrameWriter out;
  out.bytes(bytes_of(is_aot() ? kAotHeader : kCacheHeader)).bytes(torch_key);
  if (!is_aot()) out.text(key);
  return out.bytes(payload).finish();
}

void save_standalone(const Store& store, const std::string& name, const Standalone& artifact) {
  const StorageSource payload{{artifact.payload.data(), artifact.payload.size()},
                              DType::document()};
  Transaction transaction = store.begin({}, Reuse::kVerified);
  Bytes fields = FrameWriter()
                     .bytes(artifact.torch_key)
                     .text(artifact.key)
                     .text(artifact.torch_version)
                     .number(artifact.vector_bits)
                     .finish();
  const Address node = transaction.put_node(
      {kStandaloneKind, transaction.put_storages({&payload, 1}), std::move(fields)});
  transaction.commit(
      {.name = {kStandalones, name}, .address = node, .logical_bytes = artifact.payload.size()});
}

Standalone load_standalone(const Store& store, const std::string& name) {
  Reader reader = store.reader();
  const Node node = reader.node(reader.resolve({kStandalones, name}).address);
  if (node.kind != kStandaloneKind || node.children.size() != 1)
    throw CorruptError(quote(name) + " is a node of another kind");
  FrameReader in(node.payload);
  return {copy_of(in.bytes()), in.text(), reader.read_storage(node.children.front()), in.text(),
          static_cast<int>(in.number())};
}

}  // namespace tensorcas::cache
