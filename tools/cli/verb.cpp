#include "tools/cli/verb.h"

#include <filesystem>
#include <set>

#include "tensorcas/fingerprint.h"
#include "tensorcas/trace.h"

namespace tensorcas::cli {
namespace {

/// Throws if the store's place on the command line holds something else, and the store comes later.
void refuse_misplaced_store(const CLI::App& verb, const std::string& given) {
  if (is_url(given)) return;
  for (const CLI::Option* option : verb.get_options()) {
    const bool may_be_misplaced =
        option->get_positional() && option->count() > 0 && option->get_name() != "OTHER";
    if (!may_be_misplaced || !is_local_store(option->results().front())) continue;
    throw NotFoundError(fmt::format("{} is not a store, but {} is; give the store first",
                                    quote(given), quote(option->results().front())));
  }
}

}  // namespace

void Verb::set_help(const Help& help) {
  std::string examples;
  for (const char* example : help.examples) examples += fmt::format("  {}\n", example);
  parser_.description(fmt::format("{}\n{}", help.summary, help.details))->footer(examples);
}

Verb& Verb::add_verb(const std::string& name, const Help& help) {
  Verb& verb = variable(Verb(*parser_.add_subcommand(name)->group(heading_), state_));
  verb.set_help(help);
  return verb;
}

Verb& Verb::add_store_verb(const std::string& name, const Help& help) {
  Verb& verb = add_verb(name, help);
  verb.bind("STORE", state_.store, "The store's folder or URL.")->required();
  verb.add_json_flag();
  return verb;
}

const std::uint64_t& Verb::count_option(const std::string& usage, const char* help) {
  auto& count = variable<std::uint64_t>();
  expect(bind(usage, count, help)->get_name(), CLI::Range(std::int64_t{1}, INT64_MAX),
         "a whole number of at least 1");
  return count;
}

const bool& Verb::flag(const char* name, const char* help) {
  bool& is_set = variable(false);
  parser_.add_flag(name, is_set, help);
  return is_set;
}

const std::optional<bool>& Verb::direction_flags() {
  auto& is_highest = variable<std::optional<bool>>();
  parser_.add_flag_callback(
      "--highest", [&] { is_highest = true; },
      "Take the highest value for the best. Neither this nor --lowest is needed if the key makes "
      "it clear, as val_loss and accuracy do.");
  parser_
      .add_flag_callback(
          "--lowest", [&] { is_highest = false; }, "Take the lowest value for the best.")
      ->excludes("--highest");
  return is_highest;
}

const std::string& Verb::traces_flag() {
  auto& space = variable<std::string>(kSnapshots);
  parser_.add_flag_callback(
      "--traces", [&] { space = capture::kTraces; },
      "Work on traces, which are recordings of ops, instead of snapshots.");
  parser_.add_flag_callback(
      "--fingerprints", [&] { space = capture::kFingerprints; },
      "Work on fingerprints, which are the hashes of a training step's tensors, instead of "
      "snapshots.");
  return space;
}

void Verb::expect(const std::string& name, const CLI::Validator& validator,
                  const char* expectation) {
  const auto validate = [validator, expectation](std::string& value) {
    std::string complaint = quote(value) + " is not " + expectation;
    try {
      if (validator(value).empty()) complaint.clear();
    } catch (const CLI::ValidationError&) {
      // Some validators throw, where the others return a message.
    }
    return complaint;
  };
  parser_.get_option(name)->transform(CLI::Validator(validate, validator.get_description()));
}

void Verb::expect_size(const std::string& name) {
  const auto to_bytes = [](std::string& value) -> std::string {
    try {
      if (value != "0") value = std::to_string(size_from(value));
      return "";
    } catch (const InvalidArgumentError& error) {
      return error.what();
    }
  };
  parser_.get_option(name)->transform(CLI::Validator(to_bytes, ""));
}

Store Verb::open_store(bool create) const {
  try {
    return open_store(state_.store, create);
  } catch (const NotFoundError&) {
    refuse_misplaced_store(parser_, state_.store);
    throw;
  } catch (const FormatError&) {
    refuse_misplaced_store(parser_, state_.store);
    throw;
  }
}

Store Verb::open_store(const std::string& location, bool create) const {
  const StoreOptions options{.create = create};
  return is_url(location) ? environment().open_url(location, options) : Store(location, options);
}

Store Verb::open_store_to_import(const std::string& path) const {
  std::error_code error;
  if (!std::filesystem::exists(path, error) && !error) {
    throw IoError(ENOENT, "cannot import " + quote(path) + ": it does not exist; check the path");
  }
  if (is_local_store(path) && !is_local_store(state_.store)) {
    throw InvalidArgumentError(
        "cannot import " + quote(path) +
        ": it is a store; give the store first, or use push to copy from one store to another");
  }
  return open_store(/*create=*/!error);
}

bool is_local_store(const std::string& path) {
  try {
    return !is_url(path) && !Store(path, {.readonly = true}).location().empty();
  } catch (const Error&) {
    return false;
  }
}

void note_no_match(const Store& store, const std::string& prefix, const std::string& space) {
  std::set<std::string> folders;
  for (const NameRecord& record : store.list("", space)) {
    const std::size_t slash = record.name.text.rfind('/');
    folders.insert(record.name.text.substr(0, slash == std::string::npos ? slash : slash + 1));
  }
  if (folders.empty()) return;
  const std::string hint = suggest(prefix, {folders.begin(), folders.end()});
  fmt::print(stderr, "tensorcas: no name matches {}{}\n", quote(prefix),
             hint.empty() ? "; ls without a prefix lists them all" : hint);
}

std::string name_for_import(const std::string& name, const std::string& path) {
  if (!name.empty()) return name;
  const std::filesystem::path normal = std::filesystem::absolute(path).lexically_normal();
  return escape_for_name(
      (normal.has_filename() ? normal : normal.parent_path()).filename().native());
}

}  // namespace tensorcas::cli
