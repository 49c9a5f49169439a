#include "clients/pickle/writer.h"
#include "tensorcas/hash.h"
#include "tensorcas/trace.h"

namespace tensorcas::capture {
namespace {

using pickle::Writer;

template <class Range, class Put>
Writer& put_list(Writer& out, const Range& range, const Put& put) {
  out.begin();
  for (const auto& each : range) put(each);
  return out.end_list();
}

template <class Range>
Writer& put_integers(Writer& out, const Range& range) {
  return put_list(out, range, [&](std::int64_t each) { out.integer(each); });
}

struct ArgumentWriter {
  Writer& out;

  void operator()(std::monostate /*none*/) const { out.none(); }
  void operator()(bool value) const { out.boolean(value); }
  void operator()(std::int64_t value) const { out.integer(value); }
  void operator()(double value) const { out.number(value); }
  void operator()(const std::string& value) const { out.text(value); }
  void operator()(std::complex<double> value) const {
    out.begin().text("complex").number(value.real()).number(value.imag()).end_tuple();
  }
  void operator()(Argument::Tensor tensor) const {
    out.begin().text("%").integer(tensor.value).end_tuple();
  }
  void operator()(const Argument::Symbol& symbol) const {
    out.begin().text(symbol.kind).text(symbol.name).end_tuple();
  }
  void operator()(const Argument::List& list) const {
    put_list(out, list, [&](const Argument& each) { std::visit(*this, each.data); });
  }
};

void put_value(Writer& out, const Value& value) {
  const Layout& layout = value.layout;
  out.begin().begin().text(layout.dtype.name).integer(layout.dtype.size);
  put_integers(put_integers(out, layout.shape), layout.strides);
  out.integer(static_cast<std::int64_t>(layout.offset))
      .boolean(layout.conjugated)
      .boolean(layout.negated)
      .end_tuple();
  out.text(value.device).integer(value.memory).end_tuple();
}

void put_op(Writer& out, const Op& op, bool is_whole) {
  const Origin origin = is_whole ? op.origin : Origin{};
  out.begin().text(op.name);
  ArgumentWriter{out}(op.arguments);
  ArgumentWriter{out}(op.results);
  put_integers(out, op.writes).boolean(op.grad_mode).text(op.rng_device);
  op.rng_state ? out.integer(*op.rng_state) : out.none();
  out.begin()
      .integer(origin.index)
      .text(origin.node)
      .boolean(origin.is_backward)
      .text(origin.module)
      .text(origin.source);
  out.end_tuple();
  if (is_whole && op.digests) {
    out.begin()
        .bytes(std::as_bytes(std::span(op.digests->reads)))
        .bytes(std::as_bytes(std::span(op.digests->effects)))
        .integer(op.digests->threads)
        .end_tuple();
  }
  out.end_tuple();
}

Bytes encode_trace(const Trace& trace, bool is_whole) {
  Writer out;
  out.begin().text(trace.default_dtype);
  put_list(out, trace.values, [&](const Value& value) { put_value(out, value); });
  put_list(out, trace.inputs, [&](const Input& input) {
    out.begin().text(input.name).integer(input.value);
    (is_whole && input.data ? out.bytes(std::as_bytes(std::span(input.data->bytes))) : out.none())
        .end_tuple();
  });
  put_list(out, trace.ops, [&](const Op& op) { put_op(out, op, is_whole); });
  put_list(out, trace.outputs, [&](const Output& output) {
    out.begin()
        .text(output.name)
        .integer(output.value)
        .text(is_whole ? output.digest : "")
        .end_tuple();
  });
  put_list(out, std::span(trace.notes).first(is_whole ? trace.notes.size() : 0),
           [&](const std::string& note) { out.text(note); });
  return out.end_tuple().finish();
}

}  // namespace

Bytes Trace::encode() const { return encode_trace(*this, /*is_whole=*/true); }

Address Trace::graph_address() const { return blake3(encode_trace(*this, /*is_whole=*/false)); }

}  // namespace tensorcas::capture
