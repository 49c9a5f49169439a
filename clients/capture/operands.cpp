// Works out which of a trace's digests mean something. Two healthy runs differ wherever memory is
// uninitialised: in what empty() returns, in what an op is about to overwrite, and in workspaces.

#include <map>

#include "clients/capture/walk.h"
#include "tensorcas/display.h"
#include "tensorcas/diverge.h"

namespace tensorcas::capture {
namespace {

/// "add_" for "aten::add_.Tensor", and nothing for an op that is not ATen's.
std::string aten_name(const Op& op) {
  constexpr std::string_view kSpace = "aten::";
  if (!op.name.starts_with(kSpace)) return {};
  return op.name.substr(kSpace.size(), op.name.find('.') - kSpace.size());
}

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

/// Whether it writes its first argument without looking at what was there.
bool fills_in_place(const std::string& name) {
  return is_among(name, {"copy_", "fill_", "zero_", "normal_", "uniform_", "bernoulli_", "random_",
                         "exponential_", "geometric_", "cauchy_", "log_normal_", "_foreach_copy_",
                         "_foreach_zero_"});
}

/// Whether what it writes are `out` arguments.
bool fills_outs(const std::string& name) {
  return !name.empty() && !name.ends_with('_') && name.find("batch_norm") == std::string::npos &&
         !name.starts_with("_fused_moving_avg");
}

/// The first of its tensor results that a kernel may leave partly unwritten.
std::size_t first_workspace(const Op& op, const std::string& name) {
  if (leaves_uninitialised(op) || name.starts_with("resize_")) return 0;
  if (name.find("backward") != std::string::npos) return SIZE_MAX;
  if (is_among(name, {"mkldnn_rnn_layer", "_cudnn_rnn", "miopen_rnn", "cudnn_batch_norm",
                      "_batch_norm_with_update"})) {
    return 3;
  }
  const bool is_attention =
      name.find("_attention") != std::string::npos && !name.ends_with("for_cpu");
  return is_attention || name.starts_with("_embedding_bag") ||
                 is_among(name, {"_ctc_loss", "_batch_norm_no_update", "log_sigmoid_forward"})
             ? 1
             : SIZE_MAX;
}

class OperandFinder {
 public:
  explicit OperandFinder(const Trace& trace) : trace_(trace) {}

  /// For each op in turn.
  Operands next(const Op& op) {
    const std::string name = aten_name(op);
    Operands operands;
    for (const ValueId value : op.reads()) operands.reads.push_back({value, {}, is_written(value)});
    const bool copies_garbage = !operands.reads.empty() &&
                                is_among(name, {"clone", "_to_copy", "copy_"}) &&
                                !operands.reads.back().is_exact;
    // What a custom op does to new memory is most likely to fill it.
    const bool fills = fills_in_place(name) || fills_outs(name) || name.empty();
    for (const ValueId value : op.writes) {
      operands.effects.push_back({value, {}, (fills || is_written(value)) && !copies_garbage});
      if (copies_garbage) unwritten_[memory_of(value)] += size_of(value);
      if (fills && !copies_garbage) note_written(value);
    }
    std::size_t number = 0;
    for (const ValueId value : op.tensor_results()) {
      if ((number++ >= first_workspace(op, name) || copies_garbage) &&
          (memory_of(value) == value || name.starts_with("resize_"))) {
        unwritten_[memory_of(value)] = size_of(value);
      }
      const bool was_filled = fills && !op.writes.empty() && !copies_garbage;
      operands.effects.push_back({value, {}, was_filled || is_written(value)});
    }
    if (!op.digests) return {};
    operands.threads = op.digests->threads;
    fill_in(operands.reads, op.digests->reads);
    fill_in(operands.effects, op.digests->effects);
    ignore_unread(op, name, operands.reads);
    return operands;
  }

 private:
  ValueId memory_of(ValueId value) const { return trace_.values[value].memory; }
  std::uint64_t size_of(ValueId value) const {
    const Layout& layout = trace_.values[value].layout;
    std::uint64_t bytes = layout.dtype.size;
    for (const std::int64_t size : layout.shape) bytes *= size;
    return bytes;
  }

  bool is_written(ValueId value) const {
    const auto found = unwritten_.find(memory_of(value));
    return found == unwritten_.end() || found->second == 0;
  }
  void note_written(ValueId value) {
    if (const auto found = unwritten_.find(memory_of(value)); found != unwritten_.end())
      found->second -= std::min(found->second, size_of(value));
  }

  static void fill_in(std::vector<Operand>& operands, const std::vector<ShortDigest>& digests) {
    for (std::size_t i = 0; i < operands.size(); ++i) {
      operands[i].digest = digests.at(i);
      if (digests[i] == ShortDigest{}) operands[i].is_exact = false;
    }
  }

  static void ignore_unread(const Op& op, const std::string& name, std::vector<Operand>& reads) {
    const auto ignore = [](Operand& read) { read = {read.value, {}, true}; };
    if (!reads.empty() && (name.ends_with("_like") || name.starts_with("new_"))) ignore(reads[0]);
    if (fills_in_place(name)) {
      for (std::size_t i = 0; i < std::min(op.writes.size(), reads.size()); ++i) ignore(reads[i]);
    } else if (fills_outs(name)) {
      for (const ValueId value : op.writes)  // It may also be an argument that comes earlier.
        ignore(*std::ranges::find(reads.rbegin(), reads.rend(), value, &Operand::value));
    }
  }

  const Trace& trace_;
  /// For memory that began uninitialised, how many of its bytes may still be so.
  std::map<ValueId, std::uint64_t> unwritten_;
};

}  // namespace

std::vector<Operands> operands_of(const Trace& trace) {
  OperandFinder finder(trace);
  std::vector<Operands> all;
  for (const Op& op : trace.ops) all.push_back(finder.next(op));
  return all;
}

void check_has_digests(const Trace& trace, const std::string& name) {
  const auto has_digests = [](const Op& op) { return op.digests && !op.digests->effects.empty(); };
  if (std::ranges::none_of(trace.ops, has_digests)) {
    throw InvalidArgumentError("the trace " + quote(name) +
                               " has no digests; record ops on plain tensors, with digests=True");
  }
}

}  // namespace tensorcas::capture
