#pragma once

// A trace is a recorded run of ATen ops, with its inputs. This header stores, loads and checks
// traces without PyTorch; Python and libtorch each add the code that records and runs the ops. A
// trace that was decoded or loaded is well formed, so its value ids can be used unchecked.

#include <complex>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tensorcas/short_digest.h"
#include "tensorcas/store.h"

namespace tensorcas::capture {

/// The namespace of traces' names.
inline constexpr const char* kTraces = "traces";

/// A position in Trace::values.
using ValueId = std::uint32_t;

/// A tensor. An op that changes one in place returns a new value in the same memory.
struct Value {
  Layout layout{};
  std::string device = "cpu";
  /// The first value that lies in the same storage.
  ValueId memory = 0;
};

struct Argument {
  struct Tensor {
    ValueId value;
  };
  /// The kind is "dtype", "device", "layout", "memory_format", "default" for an argument that was
  /// left out, or "unsupported".
  struct Symbol {
    std::string kind;
    std::string name;
  };
  using List = std::vector<Argument>;

  /// The first is None, and an undefined tensor. A number may stand where a tensor is expected.
  std::variant<std::monostate, bool, std::int64_t, double, std::complex<double>, std::string,
               Tensor, Symbol, List>
      data{};
};

struct Origin {
  std::uint32_t index = 0;  ///< Of the op as it was recorded. Minifying keeps it.
  std::string node{};       ///< The autograd node that ran the op, or that the op made.
  bool is_backward = false;
  std::string module{};
  std::string source{};  ///< "file:line". In a backward pass, mostly that of the forward op.
};

/// Stands for reading a tensor's values past the dispatcher. Its result is their digest.
inline constexpr const char* kReadOp = "tensorcas::read";

/// What an op read and gave in the recorded run.
struct OpDigests {
  std::vector<ShortDigest> reads{};    ///< For each of Op::reads(), from before it ran.
  std::vector<ShortDigest> effects{};  ///< For each of Op::effects(), from after it.
  std::uint32_t threads = 0;           ///< How many the CPU's kernels could use; 0 if unknown.
};

struct Op {
  std::string name{};  ///< "aten::add.Tensor"
  /// In the order of the schema.
  Argument::List arguments{};
  /// None if it threw. One that is not a tensor is a guard: a replay must get the same.
  Argument::List results{};
  /// The arguments that it changes.
  std::vector<ValueId> writes{};
  bool grad_mode = false;
  /// For an op that draws random numbers: its generator's device, and an input with the state.
  std::string rng_device{};
  std::optional<ValueId> rng_state{};
  Origin origin{};
  /// Only in a recording with digests, and not for an op that computes nothing, such as a view.
  std::optional<OpDigests> digests{};

  /// The tensors among its arguments, then the generator's state.
  std::vector<ValueId> reads() const;
  std::vector<ValueId> tensor_results() const;
  /// The arguments that it changes, then its tensor results.
  std::vector<ValueId> effects() const;
};

struct Input {
  std::string name{};
  ValueId value = 0;
  /// A storage with the bytes of its extent, unless they were not kept. Where extents overlap, the
  /// first input's bytes count, also those between its elements.
  std::optional<Address> data{};
};

/// A value as it is after the last op.
struct Output {
  std::string name{};
  ValueId value = 0;
  /// The address of its bytes in the recorded run, in hexadecimal. Empty if unknown.
  std::string digest{};
};

struct Trace {
  std::string default_dtype = "float32";
  std::vector<Value> values{};
  std::vector<Input> inputs{};
  std::vector<Op> ops{};
  std::vector<Output> outputs{};
  /// What a reader should know, such as the exception that ended the run.
  std::vector<std::string> notes{};

  /// Equal for equal graphs, whatever their data, origins, digests and notes.
  Address graph_address() const;

  /// A pickle of plain data, which docs/format.md describes.
  Bytes encode() const;
  /// Throws FormatError unless each value is defined once, and before it is used.
  static Trace decode(ByteSpan bytes);

  /// For people: a line for each op, or a graph for Graphviz.
  std::string text() const;
  std::string dot() const;
};

/// "aten::mul.Tensor, in MulBackward0, module 'h.0', at model.py:12"
std::string describe(const Op& op);
/// One element of what Trace::encode() lists for ops, with its origin.
Op decode_op(ByteSpan bytes);

/// Throws FormatError, naming the first, if an op cannot be replayed or is not safe to. Safe are
/// those of ATen that touch no file, and those whose namespace is in `trusted`.
void check_replayable(const Trace& trace, const std::vector<std::string>& trusted = {});

/// Zeroes whatever no tensor of the trace reaches, such as the other columns of a matrix. `bytes`
/// are those of `memory` from `offset` on, and lie on the host.
void erase_unreached(const Trace& trace, ValueId memory, std::uint64_t offset,
                     MutableByteSpan bytes);

/// Stores a trace under a name. The transaction must have put the inputs' data.
NameRecord commit(Transaction& transaction, const std::string& name, const Trace& trace);
Trace load(const Store& store, const std::string& name);

/// The size of each memory that holds inputs, and then their data, into buffers of those sizes.
std::map<ValueId, std::uint64_t> input_memories(const Trace& trace);
void read_inputs(const Store& store, const Trace& trace,
                 const std::map<ValueId, MutableBuffer>& memories, const Hooks& hooks = {});

}  // namespace tensorcas::capture
