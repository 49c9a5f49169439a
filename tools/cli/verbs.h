#pragma once

#include <CLI/CLI.hpp>

#include "tools/cli/commands.h"

namespace tensorcas::cli {

/// The arguments that all groups of verbs have. The parser writes into a group and calls it back,
/// so it must outlive the parse.
class Verbs {
 public:
  Verbs(const Verbs&) = delete;
  Verbs& operator=(const Verbs&) = delete;

 protected:
  explicit Verbs(const Host& host) : host_(host) {}

  void add_store_argument(CLI::App& verb);
  void add_json_flag(CLI::App& verb);
  void add_dry_run_flag(CLI::App& verb);

  Store open_store() const { return host_.open(location_, /*create=*/false); }
  /// Creates it, unless the path is mistyped.
  Store open_store_for_import() const;
  /// By default the last part of the path.
  std::string name_for_import() const;
  Style style() const { return json_ ? Style::kJson : Style::kText; }

  const Host& host_;
  std::string location_;
  std::string name_;
  std::string path_;
  bool dry_run_ = false;

 private:
  bool json_ = false;
};

}  // namespace tensorcas::cli
