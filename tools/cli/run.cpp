#include "tools/cli/run.h"

#include <unistd.h>

#include <cstdio>
#include <iostream>

#include "tools/cli/completion.h"
#include "tools/cli/help.h"
#include "tools/cli/verb.h"

namespace tensorcas::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

void declare_program(Verb& program) {
  program.set_help(
      {"Look into, copy and clean up the PyTorch checkpoints in a tensorcas store.",
       "A store is a folder, or a URL such as s3://bucket/checkpoints. A snapshot is what one save "
       "has stored under a name. A run is a series of snapshots whose names differ only in their "
       "step, such as run1/step-100 and run1/step-200. 'tensorcas COMMAND --help' explains one "
       "command, and 'tensorcas help --all' explains them all.\n"
       "The exit status is 0 for success, 1 for a failure, for damage or for an incomplete import "
       "or export, and 2 for wrong usage. Only diverge has statuses of its own. On a terminal, "
       "long commands show their rate and the time that is left. Control characters in names and "
       "keys are printed as escapes.\n"
       "Python and PyTorch are needed only for a store at a URL, for doctor and repro, and for "
       "diverge on a single trace.",
       {"tensorcas import checkpoints runs/", "tensorcas ls checkpoints",
        "tensorcas prune checkpoints runs/ --keep-last 3", "tensorcas gc checkpoints"}});
  program.parser().set_help_flag("-h,--help", "Print this help.");
  program.parser()
      .set_version_flag("--version", TENSORCAS_VERSION)
      ->description("Print the version.");
  program.parser().require_subcommand(1);

  program.add_heading("Looking into a store");
  add_inspection_verbs(program);
  add_comparison_verbs(program);
  program.add_heading("Importing and exporting files");
  add_file_verbs(program);
  program.add_heading("Organising snapshots");
  add_organising_verbs(program);
  program.add_heading("Backing up, and freeing space");
  add_maintenance_verbs(program);
  program.add_heading("Dealing with damage");
  add_health_verbs(program);
  program.add_heading("Debugging a training run");
  add_debugging_verbs(program);
  program.add_heading("Other commands");
  add_cache_verbs(program);
  add_doctor_verb(program);
  add_completion_verb(program);
}

int parse_and_run(const std::vector<std::string>& arguments, const Environment& environment) {
  CLI::App app("", "tensorcas");
  Verb::SharedState state{environment};
  Verb program(app, state);
  declare_program(program);

  if (arguments.empty()) {
    fmt::print(stderr, "{}", help_page(app, {}));
    return kWrongUsage;
  }
  try {
    if (arguments.front() == "help") {
      fmt::print("{}",
                 arguments.back() == "--all" ? all_help_pages(app) : help_page(app, arguments));
    } else if (arguments.front() == "__complete") {
      fmt::print("{}", complete(app, arguments.back()));
    } else {
      std::vector<std::string> reversed(arguments.rbegin(), arguments.rend());  // For CLI11.
      app.parse(reversed);
    }
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", help_page(app, arguments));
  } catch (const CLI::CallForVersion& version) {
    fmt::print("{}\n", version.what());
  } catch (const CLI::RuntimeError& reported) {
    return reported.get_exit_code();
  } catch (const CLI::ParseError& error) {
    fmt::print(stderr, "{}", describe_wrong_usage(app, error));
    return kWrongUsage;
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

int run(const std::vector<std::string>& arguments, const Environment& environment) {
  try {
    return parse_and_run(arguments, environment);
  } catch (const std::exception& error) {
    std::fflush(stdout);
    std::cerr << "tensorcas: " << error.what() << '\n';
    return kFailure;
  }
}

}  // namespace tensorcas::cli
