#include "tensorcas/bundle.h"

#include "clients/cache/framing.h"
#include "clients/cache/stock.h"
#include "support/text.h"
#include "tensorcas/display.h"

namespace tensorcas::cache {
namespace {

constexpr std::uint64_t kBundleVersion = 1;

/// PyTorch joins most keys to its cache folder as they are, and cuts folder names out of some.
bool stays_in_folder(const Artifact& artifact) {
  const std::string& key = artifact.key;
  if (key.empty() || key.find('\0') != std::string::npos) return false;
  if (artifact.type == "pgo") return true;  // It replaces the slashes of these.
  const StockCache* stock = find_stock(&StockCache::bundle_type, artifact.type);
  if (stock != nullptr && stock->has_variants) return key.find_first_of("./") == std::string::npos;
  return !key.starts_with('/') && ("/" + key + "/").find("/../") == std::string::npos;
}

}  // namespace

Bundle Bundle::parse(ByteSpan blob) {
  FrameReader in(blob);
  if (in.number() != kBundleVersion) {
    throw FormatError("it is not a bundle of version 1, as save_cache_artifacts() makes them");
  }
  Bundle bundle;
  while (!in.at_end()) {
    const std::string type = in.text();
    if (type.size() > 48) throw FormatError("its type " + quote(type) + " has more than 48 bytes");
    for (std::uint64_t left = in.number(); left > 0; --left)
      bundle.add({type, in.text(), copy_of(in.bytes())});
  }
  return bundle;
}

Bytes Bundle::serialize() const {
  std::map<std::string, std::vector<const Artifact*>> sections;
  for (const Artifact& artifact : artifacts_) sections[artifact.type].push_back(&artifact);
  FrameWriter out;
  out.number(kBundleVersion);
  for (const auto& [type, section] : sections) {
    out.text(type).number(section.size());
    for (const Artifact* artifact : section) out.text(artifact->key).bytes(artifact->content);
  }
  return out.finish();
}

void Bundle::add(Artifact artifact) {
  if (!is_utf8(artifact.type) || !is_utf8(artifact.key) || !stays_in_folder(artifact)) {
    throw FormatError("its " + quote(artifact.type) + " key " + quote(artifact.key) +
                      " is no path within the cache folder; do not use this bundle");
  }
  if (held_.emplace(artifact.type, artifact.key, blake3(artifact.content)).second)
    artifacts_.push_back(std::move(artifact));
}

void Bundle::merge(const Bundle& other) {
  if (&other == this) return;
  for (const Artifact& artifact : other.artifacts_) add(artifact);
}

}  // namespace tensorcas::cache
