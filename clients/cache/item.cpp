#include "clients/cache/item.h"

#include <bit>
#include <cmath>

#include "clients/cache/framing.h"
#include "tensorcas/display.h"

namespace tensorcas::cache {

void check_key(const Key& key) {
  if (key.cache.empty() || key.cache.size() > 64) {
    throw InvalidArgumentError(quote(key.cache) + " cannot name a cache; use 1 to 64 bytes");
  }
  if (key.text.size() > 1024) {
    throw InvalidArgumentError("the key " + quote(key.text) +
                               " has more than 1,024 bytes; hash it");
  }
}

std::string short_hash(ByteSpan content, std::size_t bytes) {
  return blake3(content).hex().substr(0, 2 * bytes);
}

Artifact to_artifact(const Item& item) {
  const auto& [key, entry] = item;
  FrameWriter out;
  for (const std::string* text :
       {&key.cache, &key.text, &key.context, &entry.variant, &entry.details}) {
    out.bytes(bytes_of(*text));
  }
  return {kItemType, "entry",
          out.number(std::bit_cast<std::uint64_t>(entry.seconds)).bytes(entry.value).finish()};
}

Item to_item(const Artifact& artifact) {
  Item item;
  auto& [key, entry] = item;
  FrameReader in(artifact.content);
  for (std::string* text : {&key.cache, &key.text, &key.context, &entry.variant, &entry.details}) {
    *text = text_of(in.bytes());
  }
  entry.seconds = std::bit_cast<double>(in.number());
  entry.value = copy_of(in.bytes());
  in.expect_end();
  if (!std::isfinite(entry.seconds)) throw FormatError("it is damaged: a time is no number");
  return item;
}

Entry stock_entry(const StockCache& cache, Bytes value, double seconds) {
  std::string variant = cache.has_variants ? "#" + short_hash(value, 8) : "";
  return {std::move(value), std::move(variant), seconds};
}

}  // namespace tensorcas::cache
