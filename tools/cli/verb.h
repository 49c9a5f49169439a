#pragma once

// A verb is a subcommand, such as `tensorcas ls`. Each verb is one function that declares its
// arguments and then gives action() what to do with them:
//
//     Verb& verb = program.add_store_verb("pin", "Keep a snapshot", "checkpoints run1/best");
//     const auto& name = verb.argument("name", "The snapshot");
//     verb.action([&] { ... verb.open_store() ... name ... });
//
// The references that a Verb returns are filled in before the action runs, and stay valid until the
// command has ended. An action reports an error by throwing.

#include <CLI/CLI.hpp>

#include "tools/cli/output.h"
#include "tools/cli/run.h"

namespace tensorcas::cli {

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

  /// Adds a verb under this one. The footer ends its help.
  Verb& add_verb(const std::string& name, const char* description, const std::string& footer);
  /// Adds a verb whose first argument is a store, and that has --json.
  Verb& add_store_verb(const std::string& name, const char* description, const char* example);

  /// A positional argument, or an option, that must be given.
  template <class T = std::string>
  const T& argument(const char* name, const char* help) {
    T& value = variable<T>();
    parser_.add_option(name, value, help)->required();
    return value;
  }
  /// An option, or a positional argument that may be left out.
  template <class T = std::string>
  const T& option(const char* name, const char* help) {
    T& value = variable<T>();
    parser_.add_option(name, value, help);
    return value;
  }
  const bool& flag(const char* name, const char* help);
  const bool& dry_run_flag() { return flag("-n,--dry-run", "Only say what would happen"); }
  /// Adds --traces and --fingerprints, and returns the namespace that the verb is to work in.
  const std::string& traces_flag();
  void add_json_flag() { parser_.add_flag("--json", state_.wants_json, "Print JSON"); }

  /// CLI11's parser, for checks and defaults.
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
  Store open_store() const { return open_store(state_.store, /*create=*/false); }
  Store open_store(const std::string& location, bool create) const;
  /// Creates the store if need be, unless the path to import is mistyped.
  Store open_store_to_import(const std::string& path) const;
  /// Makes the exit status 1, for an action that has left something out or has found damage.
  void fail_if(bool condition) { state_.has_failed |= condition; }

 private:
  CLI::App& parser_;
  SharedState& state_;
};

/// The name that was given, or else the last part of the path.
std::string name_for_import(const std::string& name, const std::string& path);

// Each of these is in the file of its name. The help lists the verbs in the order of adding.
void add_file_verbs(Verb& program);
void add_inspection_verbs(Verb& program);
void add_diverge_verb(Verb& program);
void add_comparison_verbs(Verb& program);
void add_organising_verbs(Verb& program);
void add_maintenance_verbs(Verb& program);
void add_health_verbs(Verb& program);
void add_cache_verbs(Verb& program);
void add_doctor_verb(Verb& program);

}  // namespace tensorcas::cli
