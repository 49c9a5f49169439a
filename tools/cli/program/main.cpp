#include <filesystem>

#include "tools/cli/run.h"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): run() catches.
  namespace fs = std::filesystem;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  std::error_code error;
  const fs::path sibling = fs::read_symlink("/proc/self/exe", error).parent_path() / "python";

  tensorcas::cli::Environment environment{
      .open_url = {}, .python = fs::exists(sibling, error) ? sibling : "python3"};
  // No command changes anything before it has opened its stores, so it can start again.
  environment.open_url = [&](auto&&...) -> tensorcas::Store {
    environment.exec_python("tensorcas", arguments);
  };
  return run(arguments, environment);
}
