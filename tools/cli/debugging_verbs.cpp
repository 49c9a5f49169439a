// diverge and repro, which work on the fingerprints and traces that tensorcas.capture records.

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

const std::vector<std::string>& allow_option(Verb& verb) {
  return verb.option<std::vector<std::string>>(
      "--allow NAMESPACE",
      "Let the trace run the ops of this namespace, such as custom ops or collectives. Do so only "
      "if you trust the trace.");
}

void add_diverge(Verb& program) {
  Verb& verb = program.add_store_verb(
      "diverge",
      {"Find the step or the op at which two runs begin to differ.",
       "It compares what tensorcas.capture has recorded in Python. Given two runs with "
       "fingerprints, which are the hashes of each step's tensors, it finds the first step that "
       "differs. Given two traces, which are recordings of the ops of one step, it finds the first "
       "op that differs. Given one trace, it runs the ops again on this machine and compares the "
       "results. A trace must have been recorded with digests=True.\n"
       "The exit status is 0 if the two agree, 1 if they differ, and 2 for a failure.",
       {"tensorcas diverge checkpoints run-a run-b",
        "tensorcas diverge checkpoints bad-step --device cuda"}});
  const auto& first = verb.argument("FIRST", "A run with fingerprints, or a trace.");
  const auto& second = verb.option("SECOND", "The run or the trace to compare it with.");
  const auto& location =
      verb.option("--second-store STORE", "Look for SECOND in this store instead.");
  const auto& device =
      verb.option("--device DEVICE", "Run a single trace again on this device, such as cuda.");
  const auto& allowed = allow_option(verb);
  CLI::App& parser = verb.parser();
  parser.get_option("--second-store")->needs(parser.get_option("SECOND"));
  parser.get_option("--device")->excludes(parser.get_option("SECOND"));
  verb.action([&] {
    try {
      const Store store = verb.open_store();
      if (verb.parser().count("SECOND") == 0) {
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

void add_repro(Verb& program) {
  Verb& verb = program.add_store_verb(
      "repro", {"Shrink a trace that fails to a small script.",
                "A trace is a recording of the ops of one step, which tensorcas.capture makes in "
                "Python. This command removes ops and shrinks tensors for as long as the failure "
                "remains. It then writes FOLDER/repro.py, which needs only PyTorch.\n"
                "There are five kinds of failure. With non-finite, an output holds a NaN or an "
                "infinity. With exception, an op raises an error. With compiled or device, "
                "torch.compile or another device raises an error or gives another result. With "
                "divergence, one op's result differs from that in another trace.",
                {"tensorcas repro checkpoints bad-step out/",
                 "tensorcas repro checkpoints bad-step out/ --failure device --against cuda"}});
  const auto& name = verb.argument("TRACE", "The trace that fails.");
  const auto& folder = verb.argument("FOLDER", "The folder for repro.py and its tensors.");
  const auto& failure =
      verb.option("--failure KIND",
                  "Keep this kind of failure. By default it is the one that the trace shows: an "
                  "exception, a value that is not finite, or a divergence.");
  verb.expect("--failure",
              CLI::IsMember({"non-finite", "exception", "compiled", "device", "divergence"}),
              "non-finite, exception, compiled, device or divergence");
  const auto& against = verb.option("--against WHAT",
                                    "Compare with this backend of torch.compile (inductor by "
                                    "default), this device (cuda by default) or this other trace.");
  const auto& allowed = allow_option(verb);
  verb.action([&] {
    verb.open_store().reader().resolve({capture::kTraces, name});
    std::vector<std::string> arguments = {
        verb.store_location(), name, folder, failure, against, verb.wants_json() ? "json" : "text"};
    arguments.insert(arguments.end(), allowed.begin(), allowed.end());
    verb.environment().exec_python("tensorcas.capture", std::move(arguments));  // It needs PyTorch.
  });
}

}  // namespace

void add_debugging_verbs(Verb& program) {
  add_diverge(program);
  add_repro(program);
}

}  // namespace tensorcas::cli
