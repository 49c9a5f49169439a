#pragma once

// The Recorder builds a trace from what a front end observes while ops run. The trace holds each
// input as it was before any op changed it, and no byte that none of its tensors reaches.

#include <deque>
#include <map>
#include <set>
#include <unordered_map>

#include "tensorcas/hash.h"
#include "tensorcas/trace.h"

namespace tensorcas::capture {

/// A tensor as a front end sees it.
struct Seen {
  /// Tells storages apart. No other storage may get it during the recording, so hold a weak
  /// reference.
  std::uintptr_t identity = 0;
  Layout layout{};
  ConstBuffer storage{};
};

/// It stores a dense input when it first meets it. Any other waits on the host until the commit,
/// when it is known which bytes between its elements the ops have reached. It serves one thread at
/// a time, and needs Hooks::copy for tensors on a GPU.
class Recorder {
 public:
  explicit Recorder(const Store& store, bool keeps_data = true, const Hooks& hooks = {});

  /// The value of an argument. It becomes an input if no op has made its storage.
  ValueId use(const Seen& tensor);
  /// A new value, for a result.
  ValueId produce(const Seen& tensor);
  void add(Op op);

  /// Stands for a digest that a GPU may still be working on. Nothing stands for an unknown one.
  using Ticket = std::optional<std::size_t>;
  /// Whether an op of this name has results that are worth a digest as soon as it returns.
  static bool takes_digests(const std::string& name);
  /// Hashes the tensors as they are now, as PendingDigests does.
  std::vector<Ticket> hash(const std::vector<std::optional<ConstTensor>>& tensors);
  /// Gives the last op its OpDigests.
  void add_digests(std::vector<Ticket> reads, std::vector<Ticket> effects, std::uint32_t threads);

  /// Does nothing for a value that is no input, or has been given a name.
  void name_input(ValueId value, const std::string& name);
  void add_output(const std::string& name, const Seen& tensor);
  /// Unless it is one already, what is in the storage becomes an output if an op made or changed
  /// it.
  void survives(std::uintptr_t identity, const ConstBuffer& storage);

  Trace& trace() { return trace_; }
  /// Stores the trace under the name, and ends the recording.
  NameRecord commit(const std::string& name);

 private:
  struct Memory {
    std::vector<ValueId> values{};
    std::vector<std::size_t> inputs{};
    bool is_output = false;
  };

  /// The part of an input's extent that no earlier input covers, from `offset` in its memory on.
  struct HeldBytes {
    std::size_t input = 0;
    std::uint64_t offset = 0;
    Bytes bytes{};
  };

  struct Tickets {
    std::size_t op = 0;
    std::vector<Ticket> reads{};
    std::vector<Ticket> effects{};
  };

  void collect_digests(std::size_t leaving);
  void hold(const Seen& tensor, const Memory& memory);
  ValueId add_value(const Seen& tensor, Memory& memory);
  ValueId add_input(const Seen& tensor, Memory& memory);

  Transaction transaction_;
  bool keeps_data_;
  Hooks hooks_;
  Trace trace_;
  std::unordered_map<std::uintptr_t, Memory> memories_;
  std::set<ValueId> written_memories_;
  std::map<ValueId, std::size_t> unnamed_inputs_;
  std::vector<HeldBytes> held_;
  std::vector<Tickets> tickets_;
  std::size_t ticket_count_ = 0;
  std::vector<ShortDigest> digests_;  ///< By ticket. Those of the last ones are still pending.
  std::deque<PendingDigests> pending_;
};

}  // namespace tensorcas::capture
