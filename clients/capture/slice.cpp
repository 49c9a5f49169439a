#include <map>
#include <set>

#include "clients/capture/walk.h"
#include "tensorcas/minify.h"

namespace tensorcas::capture {
namespace {

class Slicer {
 public:
  explicit Slicer(const Trace& parent) : parent_(parent), result_{{parent.default_dtype}} {
    for (const Input& input : parent.inputs) input_names_[input.value] = input.name;
  }

  void keep(std::size_t position) {
    Op op = parent_.ops[position];
    const auto read = [&](ValueId& value) { is_read_[value = value_for(value, position)] = true; };
    for_each<Argument::Tensor>(op.arguments, [&](Argument::Tensor& tensor) { read(tensor.value); });
    if (op.rng_state) read(*op.rng_state);
    for (ValueId& value : op.writes) {
      value = value_for(value, position);
      is_garbage_[trace().values[value].memory] = false;
      is_made_[value] = true;
      is_read_[value] = false;
    }
    for_each<Argument::Tensor>(op.results, [&](Argument::Tensor& tensor) {
      const auto& siblings = known_[parent_.values[tensor.value].memory];
      const auto memory = siblings.empty()
                              ? std::nullopt
                              : std::optional(trace().values[siblings.rbegin()->second].memory);
      is_made_[tensor.value = define(tensor.value, memory)] = true;
      is_garbage_[tensor.value] = leaves_uninitialised(op);
    });
    trace().ops.push_back(std::move(op));
  }

  void skip(std::size_t position) {
    const Op& op = parent_.ops[position];
    for (const ValueId value : op.reads()) {
      if (const auto ours = find(value)) is_wanted_[*ours] = true;
    }
    // Whoever reads that memory next must see the change, so it comes in anew.
    for (const ValueId value : op.writes) known_.erase(parent_.values[value].memory);
  }

  Candidate finish() && {
    std::set<ValueId> named;
    std::set<std::string> names;
    for (const Output& output : parent_.outputs) {
      const auto ours = find(output.value);
      if (!ours || !(is_made_[*ours] || is_made_[trace().values[*ours].memory])) continue;
      trace().outputs.push_back({unused(output.name, names), *ours});
      named.insert(*ours);
    }
    for (ValueId value = 0; value < trace().values.size(); ++value) {
      if (!is_made_[value] || is_garbage_[trace().values[value].memory] || named.contains(value))
        continue;
      if (is_wanted_[value] || !is_read_[value])
        trace().outputs.push_back({unused("%" + std::to_string(value), names), value});
    }
    return std::move(result_);
  }

 private:
  Trace& trace() { return result_.trace; }

  static std::string unused(std::string name, std::set<std::string>& names) {
    while (!names.insert(name).second) name += '+';
    return name;
  }

  std::optional<ValueId> find(ValueId theirs) {
    const auto& siblings = known_[parent_.values[theirs].memory];
    const auto found = siblings.find(theirs);
    return found != siblings.end() ? std::optional(found->second) : std::nullopt;
  }

  ValueId define(ValueId theirs, std::optional<ValueId> memory) {
    const auto ours = static_cast<ValueId>(trace().values.size());
    trace().values.emplace_back(parent_.values[theirs]).memory = memory.value_or(ours);
    return known_[parent_.values[theirs].memory][theirs] = ours;
  }

  ValueId value_for(ValueId theirs, std::size_t position) {
    if (const auto ours = find(theirs)) return *ours;
    const auto name = input_names_.find(theirs);
    const ValueId ours = define(theirs, std::nullopt);
    trace().inputs.push_back(
        {unused(name != input_names_.end() ? name->second : "%" + std::to_string(theirs), taken_),
         ours});
    result_.sources.push_back({theirs, position});
    return ours;
  }

  const Trace& parent_;
  Candidate result_;
  std::map<ValueId, std::string> input_names_;
  std::set<std::string> taken_;
  /// From the parent's memory, and then its value, to ours.
  std::map<ValueId, std::map<ValueId, ValueId>> known_;
  // By our values.
  std::map<ValueId, bool> is_made_;
  std::map<ValueId, bool> is_read_;
  std::map<ValueId, bool> is_wanted_;
  std::map<ValueId, bool> is_garbage_;
};

}  // namespace

Candidate keep_ops(const Trace& trace, const std::vector<bool>& kept) {
  Slicer slicer(trace);
  for (std::size_t i = 0; i < trace.ops.size(); ++i) kept.at(i) ? slicer.keep(i) : slicer.skip(i);
  return std::move(slicer).finish();
}

}  // namespace tensorcas::capture
