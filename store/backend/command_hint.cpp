#include "store/backend/command_hint.h"

#include <algorithm>

#include "tensorcas/display.h"

namespace tensorcas {
namespace {

std::string shell_word(const std::string& text) {
  const auto is_plain = [](char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
           (letter >= '+' && letter <= ':') || letter == '_';
  };
  if (std::ranges::all_of(text, is_plain)) return text;
  const std::string escaped = escape(text);
  const bool has_escapes = escaped != text;
  std::string word = has_escapes ? "$'" : "'";
  for (const char letter : escaped) {
    word += letter != '\'' ? std::string(1, letter) : has_escapes ? R"(\x27)" : R"('\'')";
  }
  return word + "'";
}

}  // namespace

std::string command_hint(std::string_view verb, const Backend& backend) {
  return "tensorcas " + std::string(verb) + " " + shell_word(backend.location());
}

}  // namespace tensorcas
