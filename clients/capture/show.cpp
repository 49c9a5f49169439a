#include <fmt/format.h>

#include "tensorcas/display.h"
#include "tensorcas/trace.h"

namespace tensorcas::capture {
namespace {

std::string listed(const Argument::List& list, const Trace* with_types = nullptr);

struct ArgumentText {
  const Trace* with_types;

  std::string operator()(std::monostate /*none*/) const { return "None"; }
  std::string operator()(bool value) const { return value ? "True" : "False"; }
  std::string operator()(std::int64_t value) const { return std::to_string(value); }
  std::string operator()(double value) const { return fmt::format("{}", value); }
  std::string operator()(std::complex<double> value) const {
    return (*this)(value.real()) + "+" + (*this)(value.imag()) + "j";
  }
  std::string operator()(const std::string& value) const { return quote(value); }
  std::string operator()(const Argument::Symbol& symbol) const {
    return symbol.name.empty() ? symbol.kind : symbol.name;
  }
  std::string operator()(const Argument::List& list) const {
    return "[" + listed(list, with_types) + "]";
  }
  std::string operator()(Argument::Tensor tensor) const {
    const std::string name = "%" + std::to_string(tensor.value);
    return with_types != nullptr
               ? name + ": " + tensorcas::describe(with_types->values[tensor.value].layout)
               : name;
  }
};

std::string listed(const Argument::List& list, const Trace* with_types) {
  std::string text;
  for (const Argument& each : list)
    text += (text.empty() ? "" : ", ") + std::visit(ArgumentText{with_types}, each.data);
  return text;
}

std::string place_of(const Origin& origin) {
  std::string place;
  if (!origin.node.empty())
    place += (origin.is_backward ? ", in " : ", making ") + escape(origin.node);
  if (!origin.module.empty()) place += ", module " + quote(origin.module);
  if (!origin.source.empty()) place += ", at " + escape(origin.source);
  return place;
}

std::string dot_label(const std::string& text) {
  std::string label = "label=\"";
  for (const char each : text)
    label += each == '\n'                  ? "\\n"
             : each == '"' || each == '\\' ? std::string{'\\', each}
                                           : std::string{each};
  return label + "\"";
}

}  // namespace

std::string describe(const Op& op) { return op.name + place_of(op.origin); }

std::string Trace::text() const {
  const ArgumentText typed{this};
  std::string text;
  for (const std::string& note : notes) text += "# " + escape(note) + "\n";
  for (const Input& input : inputs)
    text += typed(Argument::Tensor{input.value}) + " = input " + quote(input.name) + "\n";
  for (const Op& op : ops) {
    const std::string place = place_of(op.origin);
    text += (op.results.empty() ? "" : listed(op.results, this) + " = ") + op.name + "(" +
            listed(op.arguments) + ")";
    text += (place.empty() ? "" : "  #" + place.substr(1)) + "\n";
  }
  for (const Output& output : outputs)
    text += "output " + quote(output.name) + " = %" + std::to_string(output.value) + "\n";
  return text;
}

std::string Trace::dot() const {
  std::string text = "digraph trace {\n  node [shape=box]\n";
  std::vector<std::string> makers(values.size());
  const auto add_node = [&](const std::string& id, const std::string& label, const char* style,
                            const std::vector<ValueId>& reads) {
    text += "  " + id + " [" + dot_label(label) + style + "]\n";
    for (const ValueId value : reads)
      text += "  " + makers[value] + " -> " + id + " [" +
              dot_label(tensorcas::describe(values[value].layout)) + "]\n";
  };
  for (const Input& input : inputs)
    add_node(makers[input.value] = "input" + std::to_string(input.value), escape(input.name),
             " shape=ellipse", {});
  for (std::size_t i = 0; i < ops.size(); ++i) {
    const Op& op = ops[i];
    const std::string id = "op" + std::to_string(i);
    add_node(id, op.name + "\n" + escape(op.origin.node) + "\n" + escape(op.origin.module),
             op.origin.is_backward ? " style=filled" : "", op.reads());
    for (const ValueId value : op.tensor_results()) makers[value] = id;
    for (const ValueId value : op.writes) makers[value] = id;
  }
  for (std::size_t i = 0; i < outputs.size(); ++i)
    add_node("output" + std::to_string(i), escape(outputs[i].name), " shape=ellipse",
             {outputs[i].value});
  return text + "}\n";
}

}  // namespace tensorcas::capture
