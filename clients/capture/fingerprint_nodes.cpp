#include "clients/capture/fingerprint_nodes.h"

#include "support/text.h"
#include "support/wire.h"

namespace tensorcas::capture {
namespace {

constexpr const char* kFingerprintKind = "fingerprint";
constexpr const char* kKeysKind = "fingerprint-keys";

}  // namespace

Node FingerprintKeys::to_node() const {
  WireWriter out;
  out.text(environment).count(keys.size());
  for (const auto& [text, role] : keys) out.text(text).put(role);
  return {kKeysKind, {}, out.take()};
}

FingerprintKeys FingerprintKeys::from_node(const Node& node) {
  WireReader in(node.payload, "a fingerprint's list of keys");
  in.expect(node.kind == kKeysKind, "it is a node of another kind");
  FingerprintKeys all{in.text()};
  for (auto count = in.get<std::uint32_t>(); count > 0; --count) {
    std::string text = to_utf8(in.text());
    all.keys.push_back({std::move(text), std::min(in.get<Role>(), Role::kOther)});
  }
  in.expect_end();
  return all;
}

Node Fingerprint::to_node() const {
  return {
      kFingerprintKind, {keys}, WireWriter().put(data_shapes).array<ShortDigest>(digests).take()};
}

Fingerprint Fingerprint::from_node(const Node& node) {
  WireReader in(node.payload, "a fingerprint");
  in.expect(node.kind == kFingerprintKind && node.children.size() == 1,
            "it is a node of another kind");
  Fingerprint fingerprint{node.children.front(), in.get<std::uint64_t>(), in.array<ShortDigest>()};
  in.expect_end();
  return fingerprint;
}

}  // namespace tensorcas::capture
