#include <map>

#include "tensorcas/fingerprint.h"

namespace tensorcas::capture {
namespace {

/// In the singular, and in lower case.
const std::map<std::string, Role, std::less<>>& roles_by_word() {
  static const auto roles = [] {
    std::map<std::string, Role, std::less<>> all;
    const auto add = [&](Role role, std::initializer_list<const char*> words) {
      for (const char* word : words) all.emplace(word, role);
    };
    add(Role::kRandom, {"rng", "random", "seed"});
    add(Role::kData, {"batch", "data", "input", "x", "y", "label", "target", "token", "image",
                      "sample", "example", "mask", "loader", "dataloader", "sampler"});
    add(Role::kSetting, {"lr", "config", "setting"});
    add(Role::kResult, {"loss", "output", "logit", "prediction", "metric"});
    add(Role::kGradient, {"grad", "gradient"});
    add(Role::kWeight, {"model", "module", "net", "weight", "bias", "param", "parameter", "buffer",
                        "ema", "running", "tracked"});
    add(Role::kOptimizer, {"optimizer", "optim", "opt", "scheduler", "scaler"});
    return all;
  }();
  return roles;
}

std::optional<Role> role_of_word(std::string_view word) {
  auto found = roles_by_word().find(word);
  if (found == roles_by_word().end() && word.ends_with('s'))
    found = roles_by_word().find(word.substr(0, word.size() - 1));
  return found != roles_by_word().end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace

const char* name_of(Role role) {
  constexpr std::array kNames{"random",   "data",   "setting",   "result",
                              "gradient", "weight", "optimizer", "other"};
  return kNames.at(static_cast<std::size_t>(role));
}

Role guess_role(std::string_view key) {
  std::optional<Role> role;
  std::string word;
  for (const char each : std::string(key) + '/') {
    if (const char lower = static_cast<char>(each | 0x20); lower >= 'a' && lower <= 'z') {
      word += lower;
      continue;
    }
    // Within a part the last word counts, as in "input_norm.weight" and "model_inputs".
    if (const auto found = role_of_word(word)) role = found;
    if (each == '/' && role) return *role;
    word.clear();
  }
  return Role::kOther;
}

}  // namespace tensorcas::capture
