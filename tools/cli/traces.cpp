#include <unistd.h>

#include <filesystem>

#include "tensorcas/display.h"
#include "tensorcas/trace.h"
#include "tools/cli/commands.h"
#include "tools/cli/json.h"

namespace tensorcas::cli {

void show_trace(const Store& store, const std::string& name, bool as_dot, Style style) {
  const capture::Trace trace = capture::load(store, name);
  if (style == Style::kText) return fmt::print("{}", as_dot ? trace.dot() : trace.text());
  Json ops = Json::array();
  for (const capture::Op& op : trace.ops) {
    const auto& [index, node, is_backward, module, source] = op.origin;
    ops.push_back({{"name", op.name},
                   {"reads", op.reads()},
                   {"results", op.tensor_results()},
                   {"node", node},
                   {"is_backward", is_backward},
                   {"module", module},
                   {"source", source}});
  }
  print({{"name", name},
         {"graph", trace.graph_address().hex()},
         {"notes", trace.notes},
         {"ops", ops}});
}

void repro(const Store& store, const std::string& name, const ReproOptions& options, Style style) {
  store.reader().resolve({capture::kTraces, name});
  std::error_code error;
  const auto sibling =
      std::filesystem::read_symlink("/proc/self/exe", error).parent_path() / "python";
  // -P keeps the working folder's files from being imported.
  std::vector<std::string> words = {
      std::filesystem::exists(sibling, error) ? sibling.native() : "python3",
      "-P",
      "-m",
      "tensorcas.capture",
      store.location(),
      name,
      options.folder,
      options.failure,
      options.against,
      style == Style::kJson ? "json" : "text"};
  words.insert(words.end(), options.allowed.begin(), options.allowed.end());
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  execvp(arguments.front(), arguments.data());
  throw IoError(errno, "cannot run " + quote(words.front()) +
                           "; this command needs a Python that has tensorcas");
}

}  // namespace tensorcas::cli
