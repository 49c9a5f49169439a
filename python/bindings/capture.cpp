#include "python/bindings/module.h"

#include <nanobind/stl/function.h>

#include "python/bindings/casters.h"
#include "python/bindings/gil.h"
#include "python/bindings/hooks.h"
#include "tensorcas/minify.h"
#include "tensorcas/recorder.h"

namespace tensorcas::python {

TENSORCAS_DATACLASS(capture::Source::Cut, _candidates, Cut, FIELD(dimension), FIELD(start),
                    FIELD(length));
TENSORCAS_DATACLASS(capture::Source, _candidates, Source, FIELD(value), FIELD(before_op),
                    FIELD(cuts), "fill"_a = static_cast<int>(it.fill));

namespace {

using capture::Candidate;
using capture::Recorder;
using capture::Trace;

void bind_recorder(nb::module_& module) {
  nb::class_<capture::Seen>(module, "Seen")
      .def(nb::init<std::uintptr_t, Layout, ConstBuffer>(), "identity"_a, "layout"_a, "storage"_a);
  nb::class_<ConstTensor>(module, "RawTensor")
      .def(nb::init<Layout, ConstBuffer>(), "layout"_a, "storage"_a);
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
      .def_static("takes_digests", &Recorder::takes_digests)
      .def("hash", &Recorder::hash, NoGil())
      .def("add_digests", &Recorder::add_digests)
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
  module.attr("TRACES") = capture::kTraces;
  nb::class_<capture::Sighting>(module, "Sighting")
      .def(nb::init<std::optional<std::size_t>, capture::ValueId, bool>(), "op"_a.none(), "value"_a,
           "has_nan"_a)
      .def_ro("op", &capture::Sighting::op)
      .def_ro("has_nan", &capture::Sighting::has_nan);
  nb::class_<Candidate>(module, "Candidate")
      .def_ro("trace", &Candidate::trace)
      .def_ro("sources", &Candidate::sources);
  nb::class_<Trace>(module, "Trace")
      .def_static("decode", [](const Bytes& bytes) { return Trace::decode(bytes); })
      .def_static("load", capture::load, NoGil())
      .def("input_memories", capture::input_memories)
      .def(
          "read_inputs",
          [](const Trace& self, const Store& store,
             const std::map<capture::ValueId, ConstBuffer>& buffers) {
            std::map<capture::ValueId, MutableBuffer> memories;
            for (const auto& [memory, buffer] : buffers) memories[memory] = writable(buffer);
            read_inputs(store, self, memories, python_hooks());
          },
          NoGil())
      .def("erase_unreached",
           [](const Trace& self, capture::ValueId memory, ConstBuffer host) {
             erase_unreached(self, memory, 0, host_bytes(host));
           })
      .def("encode", &Trace::encode)
      .def("graph_address", &Trace::graph_address)
      .def("text", &Trace::text)
      .def("dot", &Trace::dot)
      .def("describe", [](const Trace& self, std::size_t op) { return describe(self.ops.at(op)); })
      .def("check_replayable", capture::check_replayable)
      .def("keep_ops", capture::keep_ops)
      .def("blame", capture::blame)
      .def("minify", capture::minify, "attempt"_a, "suspect"_a.none());
}

}  // namespace tensorcas::python
