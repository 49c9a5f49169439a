#include "tensorcas/recorder.h"

#include <algorithm>
#include <ranges>

#include "tensorcas/display.h"
#include "tensorcas/hash.h"

namespace tensorcas::capture {
namespace {

ConstBuffer extent_of(const Layout& layout, ConstBuffer storage) {
  const std::uint64_t extent = layout.extent();
  if (extent > 0 && layout.offset + extent > storage.size) {
    throw InvalidArgumentError("a tensor " + describe(layout) +
                               " reaches past its storage, which was freed or resized");
  }
  storage.data = extent > 0 ? static_cast<const std::byte*>(storage.data) + layout.offset : nullptr;
  storage.size = extent;
  return storage;
}

bool covers(const Layout& outer, const Layout& inner) {
  return inner.extent() == 0 || (outer.offset <= inner.offset &&
                                 inner.offset + inner.extent() <= outer.offset + outer.extent());
}

Argument integers(const std::vector<std::int64_t>& values) {
  Argument::List list;
  for (const std::int64_t value : values) list.push_back({value});
  return {list};
}

}  // namespace

Recorder::Recorder(const Store& store, bool keeps_data, const Hooks& hooks)
    : transaction_(store.begin(hooks)), keeps_data_(keeps_data), hooks_(hooks) {}

ValueId Recorder::use(const Seen& tensor) {
  Memory& memory = memories_[tensor.identity];
  for (const ValueId value : memory.values | std::views::reverse) {
    if (trace_.values[value].layout == tensor.layout) return value;
  }
  if (memory.values.empty() || !memory.inputs.empty()) return add_input(tensor, memory);

  // A view that was made past the dispatcher.
  const Layout& layout = tensor.layout;
  const auto base = std::ranges::find_if(memory.values, [&](ValueId value) {
    const Layout& other = trace_.values[value].layout;
    return other.dtype == layout.dtype && other.conjugated == layout.conjugated &&
           other.negated == layout.negated;
  });
  const Argument from = base != memory.values.end()
                            ? Argument{Argument::Tensor{*base}}
                            : Argument{Argument::Symbol{"unsupported", "reinterpreted_storage"}};
  const ValueId value = add_value(tensor, memory);
  add({"aten::as_strided",
       {from,
        integers(layout.shape),
        integers(layout.strides),
        {static_cast<std::int64_t>(layout.offset / layout.dtype.size)}},
       {{Argument::Tensor{value}}}});
  return value;
}

ValueId Recorder::produce(const Seen& tensor) {
  Memory& memory = memories_[tensor.identity];
  const auto is_within = [&](std::size_t input) {
    return covers(trace_.values[trace_.inputs[input].value].layout, tensor.layout);
  };
  // as_strided() can reach further into an input's storage than any input does.
  if (!memory.inputs.empty() && std::ranges::none_of(memory.inputs, is_within))
    add_input(tensor, memory);
  return add_value(tensor, memory);
}

void Recorder::add(Op op) {
  for (const ValueId value : op.writes) is_written_.at(trace_.values.at(value).memory) = true;
  trace_.ops.push_back(std::move(op));
}

void Recorder::name_input(ValueId value, const std::string& name) {
  const auto input = unnamed_inputs_.find(value);
  if (input == unnamed_inputs_.end() || std::ranges::count(trace_.inputs, name, &Input::name) != 0)
    return;
  trace_.inputs[input->second].name = name;
  unnamed_inputs_.erase(input);
}

void Recorder::add_output(const std::string& name, const Seen& tensor) {
  Output output{name, use(tensor)};
  if (tensor.layout.is_dense()) {
    const ConstBuffer bytes = extent_of(tensor.layout, tensor.storage);
    output.digest = hash_storages({&bytes, 1}, 0, hooks_).front().hex();
  }
  std::erase_if(trace_.outputs, [&](const Output& other) { return other.name == name; });
  trace_.outputs.push_back(std::move(output));
  memories_[tensor.identity].is_output = true;
}

void Recorder::survives(std::uintptr_t identity, const ConstBuffer& storage) {
  const Memory memory = memories_[identity];
  if (memory.values.empty() || memory.is_output) return;
  const ValueId first = memory.values.front();
  const auto add_unless_freed = [&](const std::string& name, ValueId value) {
    const Layout layout = trace_.values[value].layout;
    if (layout.offset + layout.extent() <= storage.size)
      add_output(name, {identity, layout, storage});
  };
  if (memory.inputs.empty()) return add_unless_freed("%" + std::to_string(first), first);
  for (const std::size_t input : memory.inputs) {
    if (is_written_[first])
      add_unless_freed(std::string(trace_.inputs[input].name), trace_.inputs[input].value);
  }
}

NameRecord Recorder::commit(const std::string& name) {
  for (; !held_.empty(); held_.pop_back()) {
    auto& [input, offset, bytes] = held_.back();
    const auto& [layout, device, memory] = trace_.values[trace_.inputs[input].value];
    erase_unreached(trace_, memory, offset, bytes);
    bytes.insert(bytes.begin(), offset - layout.offset, std::byte{0});
    bytes.resize(layout.extent());
    const StorageSource source{{bytes.data(), bytes.size()}, layout.dtype};
    trace_.inputs[input].data = transaction_.put_storages({&source, 1}).front();
  }
  return capture::commit(transaction_, name, trace_);
}

void Recorder::hold(const Seen& tensor, const Memory& memory) {
  std::uint64_t begin = tensor.layout.offset;
  std::uint64_t end = begin + tensor.layout.extent();
  for (const std::size_t input : memory.inputs) {
    const Layout& earlier = trace_.values[trace_.inputs[input].value].layout;
    const std::uint64_t earlier_end = earlier.offset + earlier.extent();
    if (earlier.offset <= begin) begin = std::clamp(earlier_end, begin, end);
    if (earlier_end >= end) end = std::clamp(earlier.offset, begin, end);
  }
  Bytes bytes(end - begin);
  const auto& [data, size, device, stream] = tensor.storage;
  const std::byte* from = static_cast<const std::byte*>(data) + begin;
  if (device.is_cpu()) {
    std::copy_n(from, bytes.size(), bytes.begin());
  } else if (!bytes.empty()) {
    hooks_.copy({bytes.data(), from, bytes.size(), device, stream});
  }
  held_.push_back({trace_.inputs.size(), begin, std::move(bytes)});
}

ValueId Recorder::add_value(const Seen& tensor, Memory& memory) {
  const auto value = static_cast<ValueId>(trace_.values.size());
  memory.values.push_back(value);
  trace_.values.push_back({tensor.layout, tensor.storage.device.str(), memory.values.front()});
  is_written_.push_back(false);
  return value;
}

ValueId Recorder::add_input(const Seen& tensor, Memory& memory) {
  const StorageSource source{extent_of(tensor.layout, tensor.storage), tensor.layout.dtype};
  Input input{"input " + std::to_string(trace_.inputs.size())};
  if (keeps_data_ && tensor.layout.is_dense()) {
    input.data = transaction_.put_storages({&source, 1}).front();
  } else if (keeps_data_) {
    hold(tensor, memory);
  }
  input.value = add_value(tensor, memory);
  memory.inputs.push_back(unnamed_inputs_[input.value] = trace_.inputs.size());
  return trace_.inputs.emplace_back(std::move(input)).value;
}

}  // namespace tensorcas::capture
