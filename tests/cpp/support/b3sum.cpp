#include "tests/cpp/support/b3sum.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>

#include "tests/cpp/support/fixtures.h"

namespace tensorcas::test {

std::vector<Address> b3sum(const std::vector<ByteSpan>& inputs, const fs::path& scratch,
                           const std::string& derive_key_context) {
  std::vector<std::string> arguments = {"b3sum", "--no-names"};
  if (!derive_key_context.empty()) arguments.push_back("--derive-key=" + derive_key_context);
  for (const ByteSpan input : inputs) {
    arguments.push_back(scratch / ("input-" + std::to_string(arguments.size())));
    write_file(arguments.back(), input);
  }
  std::vector<char*> argv(arguments.size() + 1);
  for (std::size_t i = 0; i < arguments.size(); ++i) argv[i] = arguments[i].data();

  const fs::path output = scratch / "sums";
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, 1, output.c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0600);
  pid_t child = 0;
  int status = posix_spawnp(&child, "b3sum", &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (status != 0 || waitpid(child, &status, 0) != child || status != 0) {
    throw std::runtime_error("b3sum did not run; install it with make setup");
  }

  std::vector<Address> sums;
  std::ifstream lines(output);
  for (std::string line; std::getline(lines, line);) sums.push_back(Address::from_hex(line));
  return sums;
}

}  // namespace tensorcas::test
