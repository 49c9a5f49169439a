#include "tools/cli/verb.h"

namespace tensorcas::cli {

void add_doctor_verb(Verb& program) {
  Verb& verb = program.add_verb("doctor", "Check the installation and every GPU",
                                "Example: tensorcas doctor /scratch");
  auto& folder = verb.variable<std::string>("/var/tmp");
  int& mebibytes = verb.variable(256);
  verb.parser()
      .add_option("folder", folder, "A folder on the disk to measure; nothing is left in it")
      ->check(CLI::ExistingDirectory)
      ->capture_default_str();
  verb.parser()
      .add_option("--size", mebibytes, "How many MiB each device saves and loads")
      ->check(CLI::Range(1, 1 << 20))
      ->capture_default_str();
  verb.add_json_flag();
  verb.action([&] {
    verb.environment().exec_python("tensorcas._doctor", {folder, std::to_string(mebibytes),
                                                         verb.wants_json() ? "json" : "text"});
  });
}

}  // namespace tensorcas::cli
