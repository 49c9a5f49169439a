// A stock value is JSON. A pickle lies in it as {"data": base64, "time_taken_ms": number}.
#include <cmath>
#include <nlohmann/json.hpp>

#include "clients/cache/base64.h"
#include "clients/cache/item.h"
#include "clients/cache/tier.h"
#include "support/bytes.h"

namespace tensorcas::cache {
namespace {

class StockTier final : public Tier {
 public:
  StockTier(std::shared_ptr<Backend> backend, bool reads, bool writes)
      : backend_(std::move(backend)), reads_(reads), writes_(writes) {}

  std::string location() const override { return backend_->location(); }

  void search(const Key& key, const VisitEntry& visit, const ReportDamage& /*report*/) override {
    const auto text = stock_key(key);
    if (!reads_ || !text) return;
    if (const auto value = backend_->get(*text)) visit(parse_stock_value(key.cache, *value));
  }

  void put(const Puts& puts) override {
    for (const auto& put : puts) {
      const auto text = stock_key(put->item.key);
      if (writes_ && text) backend_->put(*text, stock_value(put->item));
    }
  }

 private:
  static std::optional<std::string> stock_key(const Key& key) {
    const StockCache* stock = find_stock(&StockCache::ours, key.cache);
    if (stock == nullptr || stock->prefix.empty()) return std::nullopt;
    return std::string(stock->prefix) + key.text + ":c1";
  }

  static Bytes stock_value(const Item& item) {
    if (!find_stock(&StockCache::ours, item.key.cache)->is_pickle) return item.entry.value;
    const nlohmann::json value = {{"data", to_base64(item.entry.value)},
                                  {"time_taken_ms", std::llround(1000 * item.entry.seconds)}};
    return copy_of(bytes_of(value.dump()));
  }

  std::shared_ptr<Backend> backend_;
  bool reads_;
  bool writes_;
};

}  // namespace

Entry parse_stock_value(const std::string& cache, ByteSpan value) {
  const StockCache& stock = *find_stock(&StockCache::ours, cache);
  try {
    const auto json = nlohmann::json::parse(text_of(value));
    if (!stock.is_pickle) return stock_entry(stock, copy_of(value));
    return stock_entry(stock, from_base64(json.at("data").get_ref<const std::string&>()),
                       json.value("time_taken_ms", 0.0) / 1000);
  } catch (const nlohmann::json::exception&) {
    throw FormatError("a value of stock PyTorch is not the JSON that it writes");
  }
}

std::unique_ptr<Tier> stock_tier(std::shared_ptr<Backend> backend, bool reads, bool writes) {
  return std::make_unique<StockTier>(std::move(backend), reads, writes);
}

}  // namespace tensorcas::cache
