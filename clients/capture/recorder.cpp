#include "tensorcas/recorder.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "clients/capture/walk.h"
#include "support/layouts.h"

namespace tensorcas::capture {
namespace {

ConstBuffer extent_of(const Layout& layout, ConstBuffer storage) {
  check_bounds({"operand"}, layout, storage.size);
  const std::uint64_t extent = layout.extent();
  storage.data = extent > 0 ? static_cast<const std::byte*>(storage.data) + layout.offset : nullptr;
  storage.size = extent;
  return storage;
}

/// The layout's extent, less what the extents of some inputs cover at either end.
ByteRange uncovered(const Layout& layout, const Trace& trace, std::span<const std::size_t> inputs) {
  std::uint64_t begin = layout.offset;
  std::uint64_t end = begin + layout.extent();
  for (const std::size_t input : inputs) {
    const Layout& other = trace.values[trace.inputs[input].value].layout;
    if (other.offset <= begin) begin = std::clamp(other.offset + other.extent(), begin, end);
    if (other.offset + other.extent() >= end) end = std::clamp(other.offset, begin, end);
  }
  return {begin, end - begin};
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
  // as_strided() can reach further into an input's storage than any input does.
  if (!memory.inputs.empty() && uncovered(tensor.layout, trace_, memory.inputs).size > 0)
    add_input(tensor, memory);
  return add_value(tensor, memory);
}

void Recorder::add(Op op) {
  for (const ValueId value : op.writes) written_memories_.insert(trace_.values.at(value).memory);
  trace_.ops.push_back(std::move(op));
}

bool Recorder::takes_digests(const std::string& name) {
  // A collective returns before it has written its results.
  const bool is_collective = name.substr(0, name.find("::")).find("c10d") != std::string::npos;
  return !is_collective && !leaves_uninitialised({name});
}

std::vector<Recorder::Ticket> Recorder::hash(
    const std::vector<std::optional<ConstTensor>>& tensors) {
  // So far may the host run ahead of a GPU. Each launch holds a little pinned memory.
  constexpr std::size_t kMostPending = 64;
  std::vector<Ticket> tickets;
  std::vector<ConstTensor> known;
  for (const auto& tensor : tensors) {
    tickets.push_back(tensor ? Ticket(ticket_count_ + known.size()) : std::nullopt);
    if (tensor) known.push_back(*tensor);
  }
  pending_.emplace_back(known, 0, hooks_);
  ticket_count_ += known.size();
  collect_digests(kMostPending);
  return tickets;
}

void Recorder::add_digests(std::vector<Ticket> reads, std::vector<Ticket> effects,
                           std::uint32_t threads) {
  const std::size_t last = trace_.ops.size() - 1;
  trace_.ops.at(last).digests = {.threads = threads};
  tickets_.push_back({last, std::move(reads), std::move(effects)});
}

void Recorder::collect_digests(std::size_t leaving) {
  for (; pending_.size() > leaving; pending_.pop_front()) {
    for (const Address& digest : pending_.front().get()) digests_.push_back(shortened(digest));
  }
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
    if (written_memories_.contains(first))
      add_unless_freed(std::string(trace_.inputs[input].name), trace_.inputs[input].value);
  }
}

NameRecord Recorder::commit(const std::string& name) {
  collect_digests(0);
  const auto redeem = [&](Ticket ticket) { return ticket ? digests_.at(*ticket) : ShortDigest{}; };
  for (const auto& [op, reads, effects] : std::exchange(tickets_, {})) {
    OpDigests& digests = *trace_.ops[op].digests;
    std::ranges::transform(reads, std::back_inserter(digests.reads), redeem);
    std::ranges::transform(effects, std::back_inserter(digests.effects), redeem);
  }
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
  const auto [offset, size] = uncovered(tensor.layout, trace_, memory.inputs);
  Bytes& bytes = held_.emplace_back(HeldBytes{trace_.inputs.size(), offset, Bytes(size)}).bytes;
  if (size == 0) return;
  const std::byte* from = static_cast<const std::byte*>(tensor.storage.data) + offset;
  if (tensor.storage.device.is_cpu()) {
    std::copy_n(from, size, bytes.begin());
  } else {
    hooks_.copy({bytes.data(), from, size, tensor.storage.device, tensor.storage.stream});
  }
}

ValueId Recorder::add_value(const Seen& tensor, Memory& memory) {
  const auto value = static_cast<ValueId>(trace_.values.size());
  memory.values.push_back(value);
  trace_.values.push_back({tensor.layout, tensor.storage.device.str(), memory.values.front()});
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
