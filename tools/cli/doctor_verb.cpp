#include "tools/cli/doctor_verb.h"

namespace tensorcas::cli {

DoctorVerb::DoctorVerb(CLI::App& app, const Host& host) : Verbs(host) {
  CLI::App& verb = *app.add_subcommand("doctor", "Check the installation and every GPU");
  path_ = "/var/tmp";
  verb.add_option("folder", path_, "A folder on the disk to measure; nothing is left in it")
      ->check(CLI::ExistingDirectory)
      ->capture_default_str();
  verb.add_option("--size", mebibytes_, "How many MiB each device saves and loads")
      ->check(CLI::Range(1, 1 << 20))
      ->capture_default_str();
  add_json_flag(verb);
  verb.footer("Example: tensorcas doctor /scratch");
  verb.callback([this] {
    host_.become("tensorcas._doctor",
                 {path_, std::to_string(mebibytes_), style() == Style::kJson ? "json" : "text"});
  });
}

}  // namespace tensorcas::cli
