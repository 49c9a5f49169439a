#include "tools/cli/completion.h"

#include <set>
#include <sstream>

#include "tensorcas/fingerprint.h"
#include "tensorcas/trace.h"
#include "tools/cli/help.h"

namespace tensorcas::cli {
namespace {

// The placeholder that an argument has in the help tells what to offer for it.
const std::set<std::string> kPathPlaceholders = {"FOLDER", "OTHER", "PAGE", "PATH", "STORE"};
const std::set<std::string> kNamePlaceholders = {"AFTER",  "BEFORE", "NAME", "PREFIX",
                                                 "SOURCE", "TARGET", "TRACE"};

/// Splits as a shell does, and removes the quoting. The last word is empty after a space.
std::vector<std::string> split_words(const std::string& line) {
  std::vector<std::string> words(1);
  char open_quote = 0;
  bool is_in_word = false;
  for (std::size_t i = 0; i < line.size(); ++i) {
    const char letter = line[i];
    if (open_quote == 0 && std::isspace(static_cast<unsigned char>(letter)) != 0) {
      if (std::exchange(is_in_word, false)) words.emplace_back();
      continue;
    }
    is_in_word = true;
    if (letter == '\\' && open_quote != '\'') {
      if (++i < line.size()) words.back() += line[i];
    } else if (open_quote == 0 ? letter == '\'' || letter == '"' : letter == open_quote) {
      open_quote = open_quote == 0 ? letter : '\0';
    } else {
      words.back() += letter;
    }
  }
  return words;
}

/// What the words before the cursor have settled.
struct TypedSoFar {
  const CLI::App* verb;
  const CLI::Option* awaiting_value = nullptr;
  std::size_t arguments = 0;
  std::string store{};
  std::string space = kSnapshots;

  /// The option or argument that the next word would be the value of, if any.
  const CLI::Option* next_value() const {
    if (awaiting_value != nullptr) return awaiting_value;
    const auto all = verb->get_options([](const auto* each) { return each->get_positional(); });
    if (arguments < all.size()) return all[arguments];
    return !all.empty() && all.back()->get_expected_max() > 1 ? all.back() : nullptr;
  }

  void add(const std::string& word) {
    if (std::exchange(awaiting_value, nullptr) != nullptr) return;
    if (word.starts_with('-')) {
      if (word == "--traces") space = capture::kTraces;
      if (word == "--fingerprints") space = capture::kFingerprints;
      const CLI::Option* option = verb->get_option_no_throw(word);
      if (option != nullptr && !placeholder_of(*option).empty()) awaiting_value = option;
    } else if (const CLI::Option* argument = next_value()) {
      if (argument->get_name() == "STORE") store = word;
      ++arguments;
    } else if (const CLI::App* inner = find_verb(*verb, word)) {
      verb = inner;
      arguments = 0;
    }
  }
};

/// The names that start with `start`, each only up to the end of its next folder.
std::set<std::string> names_in(std::string location, const std::string& space,
                               const std::string& start) {
  if (location.empty() || is_url(location)) return {};  // A Tab must not wait for the network.
  if (const char* home = std::getenv("HOME"); home != nullptr && location.starts_with("~/"))
    location.replace(0, 1, home);
  std::set<std::string> names;
  try {
    const Store store(location, {.create = false});
    for (const NameRecord& record : store.list(start.substr(0, start.rfind('/') + 1), space)) {
      const std::string& name = record.name.text;
      const std::size_t slash = name.find('/', start.size());
      // A control character would disturb the terminal.
      if (escape(name) != name) continue;
      names.insert(slash == std::string::npos ? name : name.substr(0, slash + 1));
    }
  } catch (const Error&) {
    // The command itself will say what is wrong with the store.
  }
  return names;
}

/// CLI11 describes an option with a few possible values as "TEXT:{a,b}".
std::vector<std::string> choices_of(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  const std::size_t brace = type.find('{');
  std::vector<std::string> choices;
  if (brace == std::string::npos) return choices;
  std::istringstream list(type.substr(brace + 1, type.find('}') - brace - 1));
  for (std::string choice; std::getline(list, choice, ',');) choices.push_back(choice);
  return choices;
}

}  // namespace

std::string complete(const CLI::App& program, const std::string& line) {
  const std::vector<std::string> words = split_words(line);
  const std::string& last = words.back();
  TypedSoFar typed{&program};
  for (std::size_t i = 1; i + 1 < words.size(); ++i) typed.add(words[i]);

  std::string kind = "words";
  std::string candidates;
  const auto offer = [&](const std::string& candidate, const std::string& description = "") {
    if (!candidate.starts_with(last)) return;
    const std::string sentence = description.substr(0, description.find(". "));
    candidates += candidate + (sentence.empty() ? "" : '\t' + sentence) + '\n';
  };
  const CLI::Option* value = typed.next_value();
  if (last.starts_with('-') && typed.awaiting_value == nullptr) {
    for (const CLI::Option* option : typed.verb->get_options()) {
      if (option->nonpositional() && !option->get_group().empty())
        offer(option->get_name(), option->get_description());
    }
  } else if (value == nullptr) {
    for (const CLI::App* verb : typed.verb->get_subcommands({}))
      offer(verb->get_name(), summary_of(*verb));
  } else if (const std::string placeholder = placeholder_of(*value);
             kPathPlaceholders.contains(placeholder)) {
    kind = "paths";
  } else if (kNamePlaceholders.contains(placeholder)) {
    kind = "names";
    const std::string space = placeholder == "TRACE" ? capture::kTraces : typed.space;
    for (const std::string& name : names_in(typed.store, space, last)) offer(name);
  } else {
    for (const std::string& choice : choices_of(*value)) offer(choice);
  }
  return kind + '\t' + escape(last) + '\n' + candidates;
}

}  // namespace tensorcas::cli
