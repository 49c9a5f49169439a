// diverge, which compares two runs' fingerprints, two traces, or a trace and its replay.

#include <iostream>

#include "tensorcas/diverge.h"
#include "tools/cli/verb.h"

namespace tensorcas::cli {
namespace {

using capture::RunInStore;

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json cause_to_json(capture::Cause cause) {
  return cause == capture::Cause::kNone ? Json() : Json(name_of(cause));
}

/// Returns whether they differ, as does the next.
bool compare_runs(const std::array<RunInStore, 2>& runs, bool wants_json) {
  const capture::StepDivergence found = find_diverging_step(runs[0], runs[1]);
  Json tensors = Json::array();
  for (const auto& [key, role, rank, only_in] : found.tensors) {
    tensors.push_back({{"key", key},
                       {"role", name_of(role)},
                       {"rank", or_null(rank)},
                       {"only_in", only_in ? Json(runs[*only_in].name) : Json()}});
  }
  wants_json ? print_json({{"cause", cause_to_json(found.cause)},
                           {"step", or_null(found.step)},
                           {"last_agreed", or_null(found.last_agreed)},
                           {"agreed_steps", found.agreed_steps},
                           {"tensors", tensors}})
             : fmt::print("{}", found.text);
  return found.cause != capture::Cause::kNone;
}

bool compare_traces(const std::array<RunInStore, 2>& runs, bool wants_json) {
  const std::array traces{capture::load(runs[0].store, runs[0].name),
                          capture::load(runs[1].store, runs[1].name)};
  const capture::OpDivergence found =
      find_diverging_op(traces[0], traces[1], {runs[0].name, runs[1].name});
  Json op_json;
  if (const std::size_t side = found.ops[0] ? 0 : 1; found.ops[side]) {
    const capture::Op& op = traces[side].ops[*found.ops[side]];
    op_json = {{"name", op.name},
               {"node", op.origin.node},
               {"is_backward", op.origin.is_backward},
               {"module", op.origin.module},
               {"source", op.origin.source}};
  }
  wants_json ? print_json({{"cause", cause_to_json(found.cause)},
                           {"op", op_json},
                           {"positions", {or_null(found.ops[0]), or_null(found.ops[1])}},
                           {"input", or_null(found.input)}})
             : fmt::print("{}", found.text);
  return found.cause != capture::Cause::kNone;
}

}  // namespace

void add_diverge_verb(Verb& program) {
  Verb& verb = program.add_store_verb(
      "diverge", "Find the step or the op at which two runs diverge",
      "checkpoints run-a run-b\nExit status: 0 if they agree, 1 if they differ, 2 for a failure.");
  const auto& first = verb.argument("first", "A run with fingerprints, or a trace with digests");
  const auto& second = verb.option("second", "The other. Without it, the trace is replayed here");
  const auto& location = verb.option("--second-store", "The other's store, if it has its own");
  const auto& device = verb.option("--device", "Where to replay, such as cuda");
  const auto& allowed =
      verb.option<std::vector<std::string>>("--allow", "Trust this namespace's ops in a replay");
  CLI::App& parser = verb.parser();
  parser.get_option("--second-store")->needs(parser.get_option("second"));
  parser.get_option("--device")->excludes(parser.get_option("second"));
  verb.action([&] {
    try {
      const Store store = verb.open_store();
      if (verb.parser().count("second") == 0) {
        check_has_digests(capture::load(store, first), first);
        std::vector<std::string> arguments = {verb.store_location(), first, device,
                                              verb.wants_json() ? "json" : "text"};
        arguments.insert(arguments.end(), allowed.begin(), allowed.end());
        verb.environment().exec_python("tensorcas.capture._diverge_main", std::move(arguments));
      }
      const std::array<RunInStore, 2> runs{
          {{store, first},
           {location.empty() ? store : verb.open_store(location, /*create=*/false), second}}};
      verb.fail_if(capture::are_traces(runs[0], runs[1]) ? compare_traces(runs, verb.wants_json())
                                                         : compare_runs(runs, verb.wants_json()));
    } catch (const Error& error) {
      // A script must not take a failure for a difference.
      std::cerr << "tensorcas: " << error.what() << '\n';
      throw CLI::RuntimeError(2);
    }
  });
}

}  // namespace tensorcas::cli
