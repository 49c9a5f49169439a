#include "tools/cli/help.h"

#include <fmt/core.h>

#include <map>
#include <sstream>

#include "support/text.h"

namespace tensorcas::cli {
namespace {

constexpr std::size_t kPageWidth = 80;

/// Fills lines with the words of a paragraph. The first line is taken to be indented already.
std::string wrap(const std::string& paragraph, std::size_t indent = 0) {
  std::istringstream words(paragraph);
  std::string text;
  std::size_t column = indent;
  for (std::string word; words >> word; column += word.size()) {
    if (column > indent && column + 1 + word.size() > kPageWidth) {
      text += '\n' + std::string(indent, ' ');
      column = indent;
    } else if (column > indent) {
      text += ' ';
      ++column;
    }
    text += word;
  }
  return text + '\n';
}

/// Terms, each with its meaning.
using Definitions = std::vector<std::pair<std::string, std::string>>;

std::string section(const std::string& heading, const Definitions& definitions, std::size_t width) {
  if (definitions.empty()) return "";
  std::string text = '\n' + heading + ":\n";
  for (const auto& [term, meaning] : definitions)
    text += fmt::format("  {:{}}  {}", term, width, wrap(meaning, width + 4));
  return text;
}

/// The verb's name after all that is typed before it, as in "tensorcas cache STORE ls".
std::string command_of(const CLI::App& verb, bool with_arguments) {
  const CLI::App* parent = verb.get_parent();
  if (parent == nullptr) return verb.get_name();
  std::string command = command_of(*parent, with_arguments);
  for (const CLI::Option* option : parent->get_options()) {
    if (with_arguments && option->get_positional()) command += ' ' + option->get_name();
  }
  return command + ' ' + verb.get_name();
}

std::string usage_of(const CLI::App& verb) {
  std::string usage = "Usage: " + command_of(verb, /*with_arguments=*/true);
  bool has_options = false;
  for (const CLI::Option* option : verb.get_options()) {
    if (option->get_positional()) {
      const std::string name = option->get_name() + (option->get_expected_max() > 1 ? "..." : "");
      usage += option->get_required() ? ' ' + name : " [" + name + ']';
    } else if (option->get_required()) {
      usage += ' ' + option->get_name() + ' ' + placeholder_of(*option);
    } else {
      has_options |= option != verb.get_help_ptr();
    }
  }
  if (verb.get_require_subcommand_min() > 0) return usage + " COMMAND ...\n";
  return usage + (has_options ? " [OPTIONS]\n" : "\n");
}

std::string page_of(const CLI::App& verb) {
  std::istringstream description(verb.get_description());
  std::string paragraph;
  std::getline(description, paragraph);
  std::string page = wrap(paragraph) + '\n' + usage_of(verb);
  while (std::getline(description, paragraph)) page += '\n' + wrap(paragraph);

  std::vector<std::pair<std::string, Definitions>> sections;
  std::size_t width = 0;
  const auto define = [&](const std::string& heading, std::string term, std::string meaning) {
    if (sections.empty() || sections.back().first != heading) sections.push_back({heading, {}});
    width = std::max(width, term.size());
    sections.back().second.emplace_back(std::move(term), std::move(meaning));
  };
  for (const CLI::Option* option : verb.get_options()) {
    if (option->get_positional())
      define("Arguments", option->get_name(), option->get_description());
  }
  for (const CLI::App* inner : verb.get_subcommands({}))
    define(inner->get_group(), inner->get_name(), summary_of(*inner));
  for (const CLI::Option* option : verb.get_options()) {
    if (option->get_positional() || option->get_group().empty()) continue;
    if (option == verb.get_help_ptr() && verb.get_parent() != nullptr) continue;
    const auto& letters = option->get_snames();
    const std::string placeholder = placeholder_of(*option);
    define("Options",
           (letters.empty() ? "" : '-' + letters.front() + ", ") + option->get_name() +
               (placeholder.empty() ? "" : ' ' + placeholder),
           option->get_description());
  }
  for (const auto& [heading, definitions] : sections) page += section(heading, definitions, width);
  return page + (verb.get_footer().empty() ? "" : "\nExamples:\n" + verb.get_footer());
}

std::string describe_unknown_verb(const CLI::App& group, const std::string& word) {
  // These are what Python's Store and other programs call the same things.
  static const std::map<std::string, std::string> kSynonyms = {
      {"copy", "cp"}, {"delete", "rm"}, {"info", "show"}, {"list", "ls"},     {"load", "export"},
      {"move", "mv"}, {"remove", "rm"}, {"rename", "mv"}, {"save", "import"}, {"verify", "check"}};
  const std::string problem = quote(word) + " is not a command";
  if (word == "init") return problem + "; the first save, import or push creates a store";
  const auto synonym = kSynonyms.find(word);
  if (synonym != kSynonyms.end() && find_verb(group, synonym->second) != nullptr)
    return problem + suggest(synonym->second, {synonym->second});
  std::vector<std::string> names;
  for (const CLI::App* verb : group.get_subcommands({})) names.push_back(verb->get_name());
  return problem + suggest(word, names);
}

std::string describe_unknown_option(const CLI::App& verb, const std::string& word) {
  const std::string given = word.substr(0, word.find('='));
  std::vector<std::string> names;
  for (const CLI::Option* option : verb.get_options()) {
    if (option->nonpositional()) names.push_back(option->get_name());
  }
  return verb.get_name() + " has no option " + quote(given) + suggest(given, names);
}

/// A word that was not understood is the likelier cause, even if CLI11 reports what is missing.
std::string describe_mistake(const CLI::App& program, const CLI::App& verb,
                             const CLI::ParseError& error) {
  const std::vector<std::string> extras = verb.remaining();
  if (verb.get_require_subcommand_min() > 0) {
    const CLI::Option* store = verb.get_option_no_throw("STORE");
    if (store != nullptr && store->count() > 0 && find_verb(verb, store->results().front()))
      return "the store comes before " + quote(store->results().front());
    if (extras.empty()) return "a command is required";
    if (!extras.front().starts_with('-')) return describe_unknown_verb(verb, extras.front());
  } else if (&verb != &program && !program.remaining().empty()) {
    return "the command comes first, and " + quote(program.remaining().front()) + " after it";
  }
  for (const std::string& word : extras) {
    if (word.starts_with('-') && word != "--") return describe_unknown_option(verb, word);
  }
  if (!extras.empty()) return quote(extras.back()) + " is one argument too many";

  std::string message = error.what();
  if (dynamic_cast<const CLI::ArgumentMismatch*>(&error) == nullptr) return message;
  return message.substr(0, message.find(':')) + " takes exactly one value";
}

}  // namespace

const CLI::App* find_verb(const CLI::App& parent, const std::string& name) {
  const auto found =
      parent.get_subcommands([&](const CLI::App* verb) { return verb->get_name() == name; });
  return found.empty() ? nullptr : found.front();
}

std::string summary_of(const CLI::App& verb) {
  const std::string description = verb.get_description();
  return description.substr(0, description.find('\n'));
}

std::string placeholder_of(const CLI::Option& option) {
  return option.get_positional() ? option.get_name() : option.get_option_text();
}

std::string help_page(const CLI::App& program, std::span<const std::string> words) {
  const CLI::App* verb = &program;
  for (const std::string& word : words) {
    if (const CLI::App* inner = find_verb(*verb, word)) verb = inner;
  }
  return page_of(*verb);
}

std::string all_help_pages(const CLI::App& verb) {
  std::string pages = "== " + command_of(verb, /*with_arguments=*/false) + " ==\n" + page_of(verb);
  for (const CLI::App* inner : verb.get_subcommands({})) pages += '\n' + all_help_pages(*inner);
  return pages;
}

std::string describe_wrong_usage(const CLI::App& program, const CLI::ParseError& error) {
  const CLI::App* verb = &program;
  while (!verb->get_subcommands().empty()) verb = verb->get_subcommands().front();
  return fmt::format("tensorcas: {}\n{}Run '{} --help' to learn more.\n",
                     describe_mistake(program, *verb, error), usage_of(*verb),
                     command_of(*verb, /*with_arguments=*/false));
}

}  // namespace tensorcas::cli
