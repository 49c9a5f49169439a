#include "tools/cli/run.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <iostream>

#include "tools/cli/verb.h"

namespace tensorcas::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

/// CLI11 would only say that a subcommand is required.
std::string describe_wrong_usage(const CLI::App* app, const CLI::Error& error) {
  const CLI::App* group = app->get_subcommands().empty() ? app : app->get_subcommands().front();
  if (group->get_require_subcommand_min() == 0 || !group->get_subcommands().empty()) {
    return CLI::FailureMessage::simple(app, error);
  }
  std::string verbs;
  for (const CLI::App* verb : group->get_subcommands({})) {
    verbs += (verbs.empty() ? "" : ", ") + verb->get_name();
  }
  return std::string("Usage: tensorcas ") + (group == app ? "VERB STORE" : "cache STORE VERB") +
         "\nThe verbs are " + verbs + ". Each has --help.\n";
}

int parse_and_run(std::vector<std::string> arguments, const Environment& environment) {
  CLI::App app("Keep checkpoints in a tensorcas store.", "tensorcas");
  app.set_version_flag("--version", TENSORCAS_VERSION);
  app.require_subcommand(1);
  app.failure_message(describe_wrong_usage);
  app.footer("Exit status: 0 for success, 1 for a failure or damage, 2 for wrong usage.");

  Verb::SharedState state{environment};
  Verb program(app, state);
  add_file_verbs(program);
  add_inspection_verbs(program);
  add_diverge_verb(program);
  add_comparison_verbs(program);
  add_organising_verbs(program);
  add_maintenance_verbs(program);
  add_health_verbs(program);
  add_cache_verbs(program);
  add_doctor_verb(program);

  if (!arguments.empty() && arguments.front() == "help") {
    arguments.erase(arguments.begin());
    arguments.emplace_back("--help");
  }
  try {
    std::ranges::reverse(arguments);  // As CLI11 wants them.
    app.parse(arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  if (std::fflush(stdout) != 0) throw std::runtime_error("cannot write the output");
  return state.has_failed ? kFailure : 0;
}

}  // namespace

void Environment::exec_python(const std::string& module, std::vector<std::string> arguments) const {
  // -P keeps the working folder's files from being imported.
  arguments.insert(arguments.begin(), {python, "-P", "-m", module});
  std::vector<char*> words;
  words.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) words.push_back(argument.data());
  words.push_back(nullptr);
  execvp(words.front(), words.data());
  throw IoError(errno,
                "cannot run " + quote(python) + "; this command needs a Python that has tensorcas");
}

int run(std::vector<std::string> arguments, const Environment& environment) {
  try {
    return parse_and_run(std::move(arguments), environment);
  } catch (const std::exception& error) {
    std::fflush(stdout);
    std::cerr << "tensorcas: " << error.what() << '\n';
    return kFailure;
  }
}

}  // namespace tensorcas::cli
