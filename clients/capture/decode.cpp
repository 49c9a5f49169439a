#include <algorithm>
#include <cstring>
#include <set>

#include "clients/pickle/access.h"
#include "clients/pickle/reader.h"
#include "tensorcas/display.h"
#include "tensorcas/trace.h"

namespace tensorcas::capture {
namespace {

using pickle::as;
using pickle::count_in;
using pickle::elements_of;
using pickle::must_be;
using pickle::Ref;

void expect_trace(bool holds, const std::string& otherwise) {
  if (!holds) throw FormatError("the trace is malformed: " + otherwise);
}

std::uint32_t small_count(Ref object) {
  expect_trace(count_in(object) <= UINT32_MAX, "a number is too large");
  return count_in(object);
}

/// Front ends turn these into names in code, so they hold nothing else.
std::string word_in(Ref object) {
  const auto& word = must_be<std::string>(object);
  const auto is_allowed = [](unsigned char each) {
    return each < 128 && (std::isalnum(each) != 0 || each == '_' || each == ':' || each == '.');
  };
  expect_trace(std::ranges::all_of(word, is_allowed), quote(word) + " is no name of PyTorch's");
  return word;
}

template <class Get>
auto list_in(Ref object, const Get& get) {
  std::vector<decltype(get(object))> list;
  for (const Ref each : elements_of(object)) list.push_back(get(each));
  return list;
}

Argument argument_in(Ref object) {
  if (as<pickle::None>(object) != nullptr) return {};
  if (const auto* value = as<bool>(object)) return {*value};
  if (const auto* value = as<std::int64_t>(object)) return {*value};
  if (const auto* value = as<double>(object)) return {*value};
  if (const auto* value = as<std::string>(object)) return {*value};
  if (as<pickle::List>(object) != nullptr) return {list_in(object, argument_in)};
  const std::vector<Ref>& parts = elements_of(object, 2);
  const auto& kind = must_be<std::string>(parts[0]);
  if (kind == "%") return {Argument::Tensor{small_count(parts[1])}};
  if (kind == "complex")
    return {std::complex(must_be<double>(parts[1]), must_be<double>(elements_of(object, 3)[2]))};
  return {Argument::Symbol{word_in(parts[0]), word_in(parts[1])}};
}

Value value_in(Ref object) {
  const std::vector<Ref>& parts = elements_of(object, 3);
  const std::vector<Ref>& fields = elements_of(parts[0], 7);
  const auto sizes = [](Ref list) {
    return list_in(list, [](Ref each) { return must_be<std::int64_t>(each); });
  };
  return {{{word_in(fields[0]), small_count(fields[1])},
           sizes(fields[2]),
           sizes(fields[3]),
           count_in(fields[4]),
           must_be<bool>(fields[5]),
           must_be<bool>(fields[6])},
          word_in(parts[1]),
          small_count(parts[2])};
}

Input input_in(Ref object) {
  const std::vector<Ref>& parts = elements_of(object, 3);
  Input input{must_be<std::string>(parts[0]), small_count(parts[1])};
  if (const auto* data = as<Bytes>(parts[2])) {
    expect_trace(data->size() == sizeof(Address), "an address has the wrong length");
    std::memcpy(input.data.emplace().bytes.data(), data->data(), data->size());
  }
  return input;
}

std::vector<ShortDigest> digest_list_in(Ref object) {
  const auto& bytes = must_be<Bytes>(object);
  expect_trace(bytes.size() % sizeof(ShortDigest) == 0, "a digest has the wrong length");
  std::vector<ShortDigest> digests(bytes.size() / sizeof(ShortDigest));
  std::ranges::copy(bytes, std::as_writable_bytes(std::span(digests)).begin());
  return digests;
}

OpDigests digests_in(Ref object) {
  const std::vector<Ref>& parts = elements_of(object, 3);
  return {digest_list_in(parts[0]), digest_list_in(parts[1]), small_count(parts[2])};
}

Op op_in(Ref object) {
  const std::vector<Ref>& parts = elements_of(object, 8);
  const std::vector<Ref>& origin = elements_of(parts[7], 5);
  return {
      word_in(parts[0]),
      list_in(parts[1], argument_in),
      list_in(parts[2], argument_in),
      list_in(parts[3], small_count),
      must_be<bool>(parts[4]),
      word_in(parts[5]),
      as<pickle::None>(parts[6]) != nullptr ? std::nullopt : std::optional(small_count(parts[6])),
      {small_count(origin[0]), must_be<std::string>(origin[1]), must_be<bool>(origin[2]),
       must_be<std::string>(origin[3]), must_be<std::string>(origin[4])},
      parts.size() > 8 ? std::optional(digests_in(parts[8])) : std::nullopt};
}

Output output_in(Ref object) {
  const std::vector<Ref>& parts = elements_of(object, 3);
  return {must_be<std::string>(parts[0]), small_count(parts[1]), word_in(parts[2])};
}

void check_values(const Trace& trace) {
  for (std::size_t i = 0; i < trace.values.size(); ++i) {
    const auto& [layout, device, memory] = trace.values[i];
    expect_trace(memory <= i && trace.values[memory].memory == memory,
                 "a value is in unknown memory");
    try {
      expect_trace(
          layout.extent() <= INT64_MAX - layout.offset && layout.offset % layout.dtype.size == 0,
          "an offset is impossible");
    } catch (const InvalidArgumentError& error) {
      expect_trace(false, error.what());
    }
  }
}

void check_flow(const Trace& trace) {
  std::vector<bool> is_defined(trace.values.size());
  const auto define = [&](ValueId value) {
    expect_trace(value < is_defined.size() && !is_defined[value],
                 "a value is defined twice, or is unknown");
    is_defined[value] = true;
  };
  const auto use = [&](ValueId value) {
    expect_trace(value < is_defined.size() && is_defined[value],
                 "a value is used before it is defined");
  };
  for (const Input& input : trace.inputs) define(input.value);
  for (const Op& op : trace.ops) {
    const std::vector<ValueId> reads = op.reads();
    std::ranges::for_each(reads, use);
    expect_trace(op.name != kReadOp ||
                     (op.arguments.size() == 1 && op.results.size() == 1 &&
                      std::holds_alternative<Argument::Tensor>(op.arguments.front().data) &&
                      std::holds_alternative<std::string>(op.results.front().data)),
                 "a read has no tensor or no digest");
    expect_trace(!op.digests || (op.digests->reads.size() == reads.size() &&
                                 op.digests->effects.size() == op.effects().size()),
                 "an op has too many or too few digests");
    const std::set<ValueId> read(reads.begin(), reads.end());
    for (const ValueId value : op.writes)
      expect_trace(read.contains(value), "an op changes what is not its argument");
    std::ranges::for_each(op.tensor_results(), define);
  }
  for (const Output& output : trace.outputs) use(output.value);
}

}  // namespace

Trace Trace::decode(ByteSpan bytes) {
  const pickle::Document document = pickle::read(bytes);
  const std::vector<Ref>& parts = elements_of(document.root, 6);
  Trace trace{word_in(parts[0]),
              list_in(parts[1], value_in),
              list_in(parts[2], input_in),
              list_in(parts[3], op_in),
              list_in(parts[4], output_in),
              list_in(parts[5], [](Ref each) { return must_be<std::string>(each); })};
  check_values(trace);
  check_flow(trace);
  return trace;
}

Op decode_op(ByteSpan bytes) { return op_in(pickle::read(bytes).root); }

}  // namespace tensorcas::capture
