#include <filesystem>

#include "tools/cli/verb.h"

namespace tensorcas::cli {

void add_doctor_verb(Verb& program) {
  Verb& verb = program.add_verb(
      "doctor", {"Check that tensorcas works on this machine and its GPUs.",
                 "It prints the versions of tensorcas, PyTorch and the GPU driver. It then saves "
                 "and loads a tensor on the CPU and on each GPU, and prints how fast that was. The "
                 "exit status is 1 if any of that fails.",
                 {"tensorcas doctor", "tensorcas doctor /scratch --size 1024"}});
  const auto& folder = verb.option<std::string>("FOLDER",
                                                "A folder on the disk that you want to measure. "
                                                "The default is /var/tmp. Nothing is left in it.",
                                                "/var/tmp");
  verb.parser().get_option("FOLDER")->check(CLI::ExistingDirectory);
  const int& mebibytes = verb.option(
      "--size MIB", "Save and load a tensor of this many MiB. The default is 256.", 256);
  verb.expect("--size", CLI::Range(1, 1 << 20), "a number of MiB from 1 to 1048576");
  verb.add_json_flag();
  verb.action([&] {
    // No store can be made inside another.
    const std::string place =
        is_local_store(folder) ? std::filesystem::canonical(folder).parent_path().native() : folder;
    verb.environment().exec_python("tensorcas._doctor", {place, std::to_string(mebibytes),
                                                         verb.wants_json() ? "json" : "text"});
  });
}

}  // namespace tensorcas::cli
