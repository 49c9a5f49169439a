#include "tensorcas/trace.h"

#include <algorithm>
#include <ranges>

#include "clients/capture/walk.h"
#include "support/reach.h"
#include "tensorcas/display.h"

namespace tensorcas::capture {
namespace {

constexpr const char* kTraceKind = "trace";
constexpr std::uint64_t kLargestTrace = std::uint64_t{1} << 30;

std::vector<ValueId> tensors_in(const Argument::List& arguments) {
  std::vector<ValueId> values;
  for_each<Argument::Tensor>(arguments,
                             [&](Argument::Tensor tensor) { values.push_back(tensor.value); });
  return values;
}

bool is_safe(const std::string& name, const std::vector<std::string>& trusted) {
  const std::string space = name.substr(0, name.find("::"));
  if (name == kReadOp || std::ranges::count(trusted, space) != 0) return true;
  const std::string op = name.substr(0, name.find('.'));
  return space == "aten" && op != "aten::from_file" && op != "aten::save" && op != "aten::_print";
}

/// as_strided_copy() reads a view of its argument's memory, but its result lies elsewhere.
Layout view_copied_by(const Op& op, Layout layout) {
  std::vector<std::int64_t> numbers;  // The sizes, as many strides, and perhaps an offset.
  for_each<std::int64_t>(op.arguments, [&](std::int64_t each) { numbers.push_back(each); });
  const auto strides = numbers.begin() + std::ssize(numbers) / 2;
  layout.shape.assign(numbers.begin(), strides);
  layout.strides.assign(strides, strides + std::ssize(layout.shape));
  if (numbers.size() % 2 != 0) layout.offset = numbers.back() * layout.dtype.size;
  return layout;
}

}  // namespace

std::vector<ValueId> Op::reads() const {
  std::vector<ValueId> values = tensors_in(arguments);
  if (rng_state) values.push_back(*rng_state);
  return values;
}

std::vector<ValueId> Op::tensor_results() const { return tensors_in(results); }

std::vector<ValueId> Op::effects() const {
  std::vector<ValueId> values = writes;
  std::ranges::copy(tensor_results(), std::back_inserter(values));
  return values;
}

void check_replayable(const Trace& trace, const std::vector<std::string>& trusted) {
  for (const Op& op : trace.ops) {
    if (!is_safe(op.name, trusted)) {
      throw FormatError("the trace runs " + describe(op) +
                        ", which could touch files; if you trust the trace, allow the namespace " +
                        quote(op.name.substr(0, op.name.find("::"))));
    }
    const auto refuse = [&](const Argument::Symbol& symbol) {
      if (symbol.kind != "unsupported") return;
      throw FormatError("the trace cannot be replayed, because " + describe(op) + " involves a " +
                        symbol.name + "; record a part without it");
    };
    for_each<Argument::Symbol>(op.arguments, refuse);
    for_each<Argument::Symbol>(op.results, refuse);
  }
}

void erase_unreached(const Trace& trace, ValueId memory, std::uint64_t offset,
                     MutableByteSpan bytes) {
  Bytes kept(bytes.size());
  const auto keep = [&](const Layout& layout) {
    const std::uint64_t end = std::min(layout.offset + layout.extent(), offset + bytes.size());
    if (std::max(layout.offset, offset) >= end) return;
    Footprint(layout).for_each_run_in({offset, bytes.size()}, [&](ByteRange run) {
      std::copy_n(&bytes[run.offset - offset], run.size, &kept[run.offset - offset]);
    });
  };
  for (const Value& value : trace.values) {
    if (value.memory == memory) keep(value.layout);
  }
  for (const Op& op : trace.ops) {
    if (!op.name.starts_with("aten::as_strided_copy") || op.results.empty()) continue;
    const std::vector<ValueId> reads = op.reads();
    if (!reads.empty() && trace.values[reads.front()].memory == memory)
      keep(view_copied_by(op, trace.values[reads.front()].layout));
  }
  std::ranges::copy(kept, bytes.begin());
}

NameRecord commit(Transaction& transaction, const std::string& name, const Trace& trace) {
  const Bytes encoded = trace.encode();
  if (encoded.size() > kLargestTrace)
    throw LimitError("the ops take more than 1 GiB; record a shorter run");
  Trace::decode(encoded);  // Nothing is saved that would not load.
  const StorageSource source{{encoded.data(), encoded.size()}, DType::document()};
  Node node{kTraceKind, transaction.put_storages({&source, 1})};
  NameRecord record{.name = {kTraces, name},
                    .meta = R"({"ops":)" + std::to_string(trace.ops.size()) + R"(,"graph":")" +
                            trace.graph_address().hex() + R"("})"};
  for (const Input& input : trace.inputs) {
    if (!input.data) continue;
    node.children.push_back(*input.data);
    record.logical_bytes += trace.values[input.value].layout.extent();
  }
  record.address = transaction.put_node(node);
  return transaction.commit(std::move(record));
}

Trace load(const Store& store, const std::string& name) {
  Reader reader = store.reader();
  const Node node = reader.node(reader.resolve({kTraces, name}).address);
  if (node.kind != kTraceKind || node.children.empty())
    throw CorruptError(quote(name) + " is a node of another kind");
  if (reader.node(node.children.front()).children.size() > chunk_count(kLargestTrace)) {
    throw LimitError("the ops of " + quote(name) + " take more than 1 GiB");
  }
  return Trace::decode(reader.read_storage(node.children.front()));
}

std::map<ValueId, std::uint64_t> input_memories(const Trace& trace) {
  std::map<ValueId, std::uint64_t> sizes;
  for (const Input& input : trace.inputs) {
    const auto& [layout, device, memory] = trace.values[input.value];
    sizes[memory] = std::max(sizes[memory], layout.offset + layout.extent());
  }
  return sizes;
}

void read_inputs(const Store& store, const Trace& trace,
                 const std::map<ValueId, MutableBuffer>& memories, const Hooks& hooks) {
  Reader reader = store.reader(hooks);
  std::vector<StorageRead> first_in_their_memory;
  for (const Input& input : trace.inputs | std::views::reverse) {  // Earlier ones overwrite.
    const auto& [layout, device, memory] = trace.values[input.value];
    if (!input.data || layout.extent() == 0) continue;
    StorageRead read{*input.data, 0, memories.at(memory)};
    read.into.data = static_cast<std::byte*>(read.into.data) + layout.offset;
    read.into.size = layout.extent();
    input.value == memory ? first_in_their_memory.push_back(read) : reader.read({&read, 1});
  }
  reader.read(first_in_their_memory);
}

}  // namespace tensorcas::capture
