#include "tools/cli/run.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>
#include <iostream>

#include "tools/cli/cache_verbs.h"
#include "tools/cli/store_verbs.h"

namespace tensorcas::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

int parse_and_run(std::vector<std::string> arguments, const Host& host) {
  CLI::App app("Keep checkpoints in a tensorcas store.", "tensorcas");
  app.set_version_flag("--version", TENSORCAS_VERSION);
  app.require_subcommand(1);
  app.footer("Exit status: 0 for success, 1 for a failure or damage, 2 for wrong usage.");

  StoreVerbs store_verbs(app, host);
  CacheVerbs cache_verbs(app, host);

  try {
    std::ranges::reverse(arguments);  // As CLI11 wants them.
    app.parse(arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }
  if (std::fflush(stdout) != 0) throw std::runtime_error("cannot write the output");
  return store_verbs.is_complete() ? 0 : kFailure;
}

}  // namespace

int run(std::vector<std::string> arguments, const Host& host) {
  try {
    return parse_and_run(std::move(arguments), host);
  } catch (const std::exception& error) {
    std::fflush(stdout);
    std::cerr << "tensorcas: " << error.what() << '\n';
    return kFailure;
  }
}

}  // namespace tensorcas::cli
