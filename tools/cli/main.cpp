#include <CLI/CLI.hpp>
#include <cstdio>
#include <iostream>

#include "tools/cli/commands.h"

namespace tensorcas::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

int run(int argc, char** argv) {
  CLI::App app("Inspect a tensorcas store.", "tensorcas");
  app.set_version_flag("--version", TENSORCAS_VERSION);
  app.require_subcommand(1);
  app.footer("Exit status: 0 for success, 1 for a failure or damage, 2 for wrong usage.");

  std::string folder;
  std::string name;
  bool json = false;
  const auto add_verb = [&](const char* verb, const char* description, const char* example,
                            const std::function<void(const Store&, Style)>& action) {
    CLI::App* command = app.add_subcommand(verb, description);
    command->add_option("store", folder, "The store's folder")->required();
    command->add_flag("--json", json, "Print JSON");
    command->footer(std::string("Example: tensorcas ") + example);
    command->callback([&, action] {
      action(Store(folder, {.create = false}), json ? Style::kJson : Style::kText);
    });
    return command;
  };

  add_verb("ls", "List snapshots, oldest first", "ls checkpoints run1/",
           [&](const Store& store, Style style) { list(store, name, style); })
      ->add_option("prefix", name, "Only names that start with this");
  add_verb("show", "Show the tensors of a snapshot", "show checkpoints run1/step-100",
           [&](const Store& store, Style style) { show(store, name, style); })
      ->add_option("name", name, "The snapshot")
      ->required();
  add_verb("stats", "Show how much the store holds and takes", "stats checkpoints", stats);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  if (std::fflush(stdout) != 0) throw std::runtime_error("cannot write the output");
  return 0;
}

}  // namespace
}  // namespace tensorcas::cli

int main(int argc, char** argv) {
  try {
    return tensorcas::cli::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "tensorcas: " << error.what() << '\n';
    return tensorcas::cli::kFailure;
  }
}
