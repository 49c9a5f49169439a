#pragma once

// What the program says about its own use: the pages of --help, and the answer to a command line
// that it cannot parse. Both are made from what the verbs have declared.

#include <CLI/CLI.hpp>
#include <span>

namespace tensorcas::cli {

/// The verb of this name directly under `parent`, or null.
const CLI::App* find_verb(const CLI::App& parent, const std::string& name);

/// The first sentence of the verb's help.
std::string summary_of(const CLI::App& verb);

/// The word that stands for the option's value in the help, such as STORE. A flag has none.
std::string placeholder_of(const CLI::Option& option);

/// The page of the verb that the words name, or else the program's own.
std::string help_page(const CLI::App& program, std::span<const std::string> words);

/// The page of the verb and of each one under it, with a heading for each.
std::string all_help_pages(const CLI::App& verb);

/// Says what is wrong with the command line that `program` has just failed to parse.
std::string describe_wrong_usage(const CLI::App& program, const CLI::ParseError& error);

}  // namespace tensorcas::cli
