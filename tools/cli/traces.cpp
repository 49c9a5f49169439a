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

void repro(const Host& host, const std::string& store, const std::string& name,
           const ReproOptions& options, Style style) {
  std::vector<std::string> arguments = {store,           name,
                                        options.folder,  options.failure,
                                        options.against, style == Style::kJson ? "json" : "text"};
  arguments.insert(arguments.end(), options.allowed.begin(), options.allowed.end());
  host.become("tensorcas.capture", std::move(arguments));
}

}  // namespace tensorcas::cli
