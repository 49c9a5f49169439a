#include "python/bindings/capture.h"

#include <nanobind/stl/function.h>

#include "python/bindings/casters.h"
#include "python/bindings/gil.h"
#include "python/bindings/hooks.h"
#include "tensorcas/minify.h"
#include "tensorcas/recorder.h"

namespace nb = nanobind;

namespace tensorcas::python {

template <>
struct AsTuple<capture::Seen> {
  using Tuple = std::tuple<std::uintptr_t, Layout, ConstBuffer>;
  static capture::Seen from(std::uintptr_t identity, Layout layout, ConstBuffer storage) {
    return {identity, std::move(layout), storage};
  }
};

template <>
struct AsTuple<capture::Sighting> {
  using Tuple = std::tuple<std::optional<std::size_t>, capture::ValueId, bool>;
  static capture::Sighting from(std::optional<std::size_t> op, capture::ValueId value,
                                bool has_nan) {
    return {op, value, has_nan};
  }
};

template <>
struct AsTuple<capture::Source> {
  using Cuts = std::vector<std::tuple<std::uint32_t, std::int64_t, std::int64_t>>;
  using Tuple = std::tuple<capture::ValueId, std::size_t, Cuts, int>;
  static Tuple to(const capture::Source& source) {
    Cuts cuts;
    for (const auto& [dimension, start, length] : source.cuts)
      cuts.emplace_back(dimension, start, length);
    return {source.value, source.before_op, cuts, static_cast<int>(source.fill)};
  }
};

namespace {

using capture::Candidate;
using capture::Recorder;
using capture::Trace;

Trace minify_with(
    const Trace& trace,
    const std::function<std::optional<Trace>(Trace, std::vector<capture::Source>)>& attempt,
    std::optional<std::size_t> suspect) {
  return minify(
      trace,
      [&](const Candidate& candidate) { return attempt(candidate.trace, candidate.sources); },
      suspect);
}

void bind_recorder(nb::module_& module) {
  nb::class_<Recorder>(module, "Recorder")
      .def(nb::new_([](const Store& store, bool keeps_data, const std::string& default_dtype) {
        auto recorder = without_gil([&] {
          return make_destroyed_without_gil<Recorder>(store, keeps_data, python_hooks());
        });
        recorder->trace().default_dtype = default_dtype;
        return recorder;
      }))
      .def("use", &Recorder::use, NoGil())
      .def("produce", &Recorder::produce)
      .def("add",
           [](Recorder& self, const Bytes& op) {
             self.add(capture::decode_op(op));
             return self.trace().ops.size() - 1;
           })
      .def("set_node", [](Recorder& self, std::size_t op,
                          const std::string& node) { self.trace().ops.at(op).origin.node = node; })
      .def("note",
           [](Recorder& self, const std::string& note) { self.trace().notes.push_back(note); })
      .def("name_input", &Recorder::name_input)
      .def("add_output", &Recorder::add_output, NoGil())
      .def("survives", &Recorder::survives, NoGil())
      .def("commit", &Recorder::commit, NoGil());
}

}  // namespace

void bind_capture(nb::module_& module) {
  bind_recorder(module);
  nb::class_<Trace>(module, "Trace")
      .def_static("decode", [](const Bytes& bytes) { return Trace::decode(bytes); })
      .def_static("load", capture::load, NoGil())
      .def_static(
          "list",
          [](const Store& store, const std::string& prefix) {
            return store.list(prefix, capture::kTraces);
          },
          NoGil())
      .def_static(
          "remove",
          [](const Store& store, const std::string& name) { store.remove(name, capture::kTraces); },
          NoGil())
      .def("input_memories", capture::input_memories)
      .def(
          "read_inputs",
          [](const Trace& self, const Store& store,
             const std::map<capture::ValueId, MutableBuffer>& memories) {
            read_inputs(store, self, memories, python_hooks());
          },
          NoGil())
      .def("erase_unreached",
           [](const Trace& self, capture::ValueId memory, MutableBuffer host) {
             erase_unreached(self, memory, 0, {static_cast<std::byte*>(host.data), host.size});
           })
      .def("encode", &Trace::encode)
      .def("graph_address", &Trace::graph_address)
      .def("text", &Trace::text)
      .def("dot", &Trace::dot)
      .def("describe", [](const Trace& self, std::size_t op) { return describe(self.ops.at(op)); })
      .def("check_replayable", capture::check_replayable)
      .def("keep_ops",
           [](const Trace& self, const std::vector<bool>& kept) {
             Candidate candidate = keep_ops(self, kept);
             return std::tuple(std::move(candidate.trace), std::move(candidate.sources));
           })
      .def("blame", capture::blame)
      .def("minify", minify_with, nb::arg(), nb::arg().none());
}

}  // namespace tensorcas::python
