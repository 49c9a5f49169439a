#include "clients/structure/state_keys.h"

#include <algorithm>
#include <set>

#include "tensorcas/display.h"

namespace tensorcas::structure {
namespace {

constexpr std::string_view kCompiled = "_orig_mod.";
constexpr std::string_view kParallel = "module.";

std::string without_parts(std::string_view key, std::initializer_list<std::string_view> parts) {
  std::string bare;
  for (std::size_t dot = key.find('.'); dot != std::string_view::npos; dot = key.find('.')) {
    const std::string_view part = key.substr(0, dot + 1);
    if (std::ranges::count(parts, part) == 0) bare += part;
    key.remove_prefix(part.size());
  }
  return bare.append(key);
}

std::string without_wrappers(std::string_view key) {
  return without_parts(key, {kCompiled, kParallel});
}

std::string without_final_dot(const std::string& key) {
  return key.substr(0, key.size() - (key.ends_with('.') ? 1 : 0));
}

/// Removes the last part of a key, and returns it.
std::string pop_part(std::string& key) {
  const std::size_t dot = key.rfind('.');
  std::string last = key.substr(dot + 1);
  key.resize(dot == std::string::npos ? 0 : dot);
  return last;
}

std::optional<Key> after_rules(const std::string& key, const KeyRules& rules) {
  const auto apply = [](const std::optional<std::string>& start, const std::string& rest) {
    const char* dot = start && !start->empty() && !rest.empty() ? "." : "";
    return start ? std::optional<Key>(*start + dot + rest) : std::nullopt;
  };
  const std::string bare = without_wrappers(key);
  for (const std::string& spelling : {key, bare}) {
    for (std::string start = spelling; !start.empty(); pop_part(start)) {
      if (const auto rule = rules.find(start); rule != rules.end())
        return apply(rule->second, spelling.substr(std::min(start.size() + 1, spelling.size())));
    }
  }
  return rules.contains("") ? apply(rules.at(""), key) : key;
}

void match_wrappers(std::span<std::optional<Key>> keys, std::span<const Key> wanted) {
  struct Candidates {
    std::vector<std::optional<Key>*> saved{};
    std::vector<const Key*> wanted{};
  };
  std::set<Key> unclaimed(wanted.begin(), wanted.end());
  std::map<std::string, Candidates> by_bare_key;
  for (std::optional<Key>& key : keys) {
    const auto* text = key ? std::get_if<std::string>(&*key) : nullptr;
    if (text != nullptr && unclaimed.erase(*key) == 0)
      by_bare_key[without_wrappers(*text)].saved.push_back(&key);
  }
  for (const Key& key : unclaimed) {
    if (const auto* text = std::get_if<std::string>(&key))
      by_bare_key[without_wrappers(*text)].wanted.push_back(&key);
  }
  for (const auto& [bare, found] : by_bare_key) {
    if (found.saved.size() == 1 && found.wanted.size() == 1) *found.saved[0] = *found.wanted[0];
  }
}

}  // namespace

std::vector<std::string> unwrapped_keys(const std::vector<std::string>& keys) {
  std::vector<std::string> bare;
  for (const std::string& key : keys) bare.push_back(without_parts(key, {kCompiled}));
  const auto is_wrapped = [](const std::string& key) { return key.starts_with(kParallel); };
  if (std::ranges::all_of(bare, is_wrapped)) {
    for (std::string& key : bare) key.erase(0, kParallel.size());
  }
  return std::set(bare.begin(), bare.end()).size() == keys.size() ? bare : keys;
}

std::vector<std::optional<Key>> translate_keys(std::span<const Key> saved,
                                               std::span<const Key> wanted, const KeyRules& rules) {
  KeyRules plain_rules;
  for (const auto& [from, to] : rules)
    plain_rules[without_final_dot(from)] = to ? std::optional(without_final_dot(*to)) : to;
  std::vector<std::optional<Key>> keys;
  std::map<Key, const Key*> origins;
  for (const Key& key : saved) {
    const auto* text = std::get_if<std::string>(&key);
    keys.push_back(text != nullptr && !rules.empty() ? after_rules(*text, plain_rules) : key);
    if (rules.empty() || !keys.back()) continue;
    const auto [origin, is_new] = origins.try_emplace(*keys.back(), &key);
    if (is_new || *origin->second == key) continue;
    throw InvalidArgumentError("the key mapping turns both " + quote(to_string({*origin->second})) +
                               " and " + quote(to_string({key})) + " into " +
                               quote(to_string({origin->first})) +
                               ", so nothing was written; map one of them to None");
  }
  match_wrappers(keys, wanted);
  return keys;
}

std::map<std::string, std::string> moved_modules(std::span<const Key> saved,
                                                 std::span<const std::optional<Key>> translated) {
  std::map<std::string, std::string> origins;
  for (std::size_t i = 0; i < saved.size(); ++i) {
    if (!translated[i] || translated[i] == saved[i]) continue;
    std::string from = to_string({saved[i]});
    std::string to = to_string({*translated[i]});
    while (!from.empty() && !to.empty() && pop_part(from) == pop_part(to))
      origins.try_emplace(to, from);
  }
  return origins;
}

}  // namespace tensorcas::structure
