#pragma once

// A verb is a subcommand, such as `tensorcas ls`. Each verb is one function that declares its
// arguments and then gives action() what to do with them:
//
//     Verb& verb = program.add_store_verb("pin", {"Protect a snapshot.", details, {example}});
//     const auto& name = verb.argument("NAME", "The snapshot.");
//     const auto& key = verb.option("--key KEY", "Protect only this part.");
//     verb.action([&] { ... verb.open_store() ... name ... });
//
// The references that a Verb returns are filled in before the action runs, and stay valid until the
// command has ended. An action reports an error by throwing. The help and the completion are made
// from these declarations. To users, a verb is a command.

#include <CLI/CLI.hpp>

#include "tools/cli/output.h"
#include "tools/cli/run.h"

namespace tensorcas::cli {

/// A verb's page of help, apart from its arguments.
struct Help {
  const char* summary;  ///< One sentence that fits into the list of verbs.
  const char* details;  ///< Paragraphs, with one newline between them.
  std::vector<const char*> examples;
};

class Verb {
 public:
  /// What all verbs have in common. Only one of them runs.
  struct SharedState {
    const Environment& environment;
    std::string store{};
    bool wants_json = false;
    bool has_failed = false;
    std::vector<std::shared_ptr<void>> variables{};
  };

  Verb(CLI::App& parser, SharedState& state) : parser_(parser), state_(state) {}

  void set_help(const Help& help);
  /// Starts a section in the list of the verbs under this one.
  void add_heading(const char* heading) { heading_ = heading; }
  /// Adds a verb under this one.
  Verb& add_verb(const std::string& name, const Help& help);
  /// Adds a verb whose first argument is a store, and that has --json.
  Verb& add_store_verb(const std::string& name, const Help& help);

  /// A positional argument such as "NAME", or an option such as "--key KEY", that must be given.
  template <class T = std::string>
  const T& argument(const std::string& usage, const char* help) {
    T& value = variable<T>();
    bind(usage, value, help)->required();
    return value;
  }
  /// An option, or a positional argument that may be left out.
  template <class T = std::string>
  const T& option(const std::string& usage, const char* help, T initial = {}) {
    T& value = variable(std::move(initial));
    bind(usage, value, help);
    return value;
  }
  /// An option for a number of at least 1. It is 0 if it is left out.
  const std::uint64_t& count_option(const std::string& usage, const char* help);
  const bool& flag(const char* name, const char* help);
  const bool& dry_run_flag() {
    return flag("-n,--dry-run", "Say what would happen, and change nothing.");
  }
  /// Adds --highest and --lowest. The result says whether the highest is best, if either is given.
  const std::optional<bool>& direction_flags();
  /// Adds --traces and --fingerprints, and returns the namespace that the verb is to work in.
  const std::string& traces_flag();
  void add_json_flag() {
    parser_.add_flag("--json", state_.wants_json, "Print the result as JSON.");
  }
  /// Refuses a value of the option that the validator does not take, as "not `expectation`".
  void expect(const std::string& name, const CLI::Validator& validator, const char* expectation);
  /// Turns the option's value, which is 0 or a size such as "5GB", into a number of bytes.
  void expect_size(const std::string& name);

  /// CLI11's parser, for options that need or exclude one another.
  CLI::App& parser() { return parser_; }
  /// A value that lives until the command has ended, for the parser to write to.
  template <class T>
  T& variable(T initial = {}) {
    const auto value = std::make_shared<T>(std::move(initial));
    state_.variables.push_back(value);
    return *value;
  }

  void action(std::function<void()> run) { parser_.callback(std::move(run)); }

  // The rest is for the action.

  const Environment& environment() const { return state_.environment; }
  const std::string& store_location() const { return state_.store; }
  bool wants_json() const { return state_.wants_json; }
  Store open_store(bool create = false) const;
  Store open_store(const std::string& location, bool create) const;
  /// Creates the store if need be, unless the path to import is mistyped.
  Store open_store_to_import(const std::string& path) const;
  /// Makes the exit status 1, for an action that has left something out or has found damage.
  void fail_if(bool condition) { state_.has_failed |= condition; }

 private:
  template <class T>
  CLI::Option* bind(const std::string& usage, T& value, const char* help) {
    const std::size_t space = usage.find(' ');
    return parser_.add_option(usage.substr(0, space), value, help)
        ->option_text(space == std::string::npos ? "" : usage.substr(space + 1));
  }

  CLI::App& parser_;
  SharedState& state_;
  const char* heading_ = "Commands";
};

/// Says so on the standard error, since an empty result may come from a mistyped prefix.
void note_no_match(const Store& store, const std::string& prefix, const std::string& space);

bool is_local_store(const std::string& path);

/// The name that was given, or else the last part of the path.
std::string name_for_import(const std::string& name, const std::string& path);

// Each of these is in the file of its name. The help lists the verbs in the order of adding.
void add_inspection_verbs(Verb& program);
void add_comparison_verbs(Verb& program);
void add_file_verbs(Verb& program);
void add_organising_verbs(Verb& program);
void add_maintenance_verbs(Verb& program);
void add_health_verbs(Verb& program);
void add_debugging_verbs(Verb& program);
void add_cache_verbs(Verb& program);
void add_doctor_verb(Verb& program);
void add_completion_verb(Verb& program);

}  // namespace tensorcas::cli
