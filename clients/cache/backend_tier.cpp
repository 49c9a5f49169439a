#include <algorithm>

#include "clients/cache/framing.h"
#include "clients/cache/item.h"
#include "clients/cache/tier.h"
#include "support/text.h"
#include "tensorcas/display.h"

namespace tensorcas::cache {
namespace {

class BackendTier final : public Tier {
 public:
  explicit BackendTier(std::shared_ptr<Backend> backend) : backend_(std::move(backend)) {}

  std::string location() const override { return backend_->location(); }

  void search(const Key& key, const VisitEntry& visit, const ReportDamage& report) override {
    for (Item& item : variants_of(key, report)) {
      if (visit(std::move(item.entry))) return;
    }
  }

  /// Of two variants that are put at the same moment one may be lost, which costs a miss.
  void put(const Puts& puts) override {
    constexpr std::size_t kMostVariants = 16;
    for (const auto& put : puts) {
      std::vector<Item> others = variants_of(put->item.key, [](const std::string& /*problem*/) {});
      const auto is_twin = [&](const Item& other) {
        return other.entry.variant == put->item.entry.variant;
      };
      if (std::erase_if(others, is_twin) > 0 && !put->replace) continue;
      others.resize(std::min(others.size(), kMostVariants - 1));
      Bundle bundle;
      bundle.add(to_artifact(put->item));
      for (const Item& other : others) bundle.add(to_artifact(other));
      backend_->put(key_text(put->item.key), bundle.serialize());
    }
  }

 private:
  static std::string key_text(const Key& key) {
    const Bytes all = FrameWriter().text(key.cache).text(key.text).text(key.context).finish();
    return "tensorcas:1:" + escape_for_name(key.cache) + ":" + blake3(all).hex();
  }

  std::vector<Item> variants_of(const Key& key, const ReportDamage& report) const {
    const std::optional<Bytes> value = backend_->get(key_text(key));
    if (!value) return {};
    try {
      std::vector<Item> items = parse_variants(*value);
      if (std::ranges::all_of(items, [&](const Item& item) { return item.key == key; }))
        return items;
      throw CorruptError("it belongs to another key");
    } catch (const Error& error) {
      report("the value of " + escape(key_text(key)) + " is unusable: " + error.what());
      return {};
    }
  }

  std::shared_ptr<Backend> backend_;
};

}  // namespace

std::vector<Item> parse_variants(ByteSpan value) {
  const Bundle bundle = Bundle::parse(value);
  std::vector<Item> items;
  for (const Artifact& artifact : bundle.artifacts()) items.push_back(to_item(artifact));
  return items;
}

std::unique_ptr<Tier> backend_tier(std::shared_ptr<Backend> backend) {
  return std::make_unique<BackendTier>(std::move(backend));
}

}  // namespace tensorcas::cache
