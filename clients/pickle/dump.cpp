#include "clients/pickle/dump.h"

#include <utf8cpp/utf8.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "clients/pickle/reader.h"
#include "clients/pickle/writer.h"
#include "support/bytes.h"
#include "tensorcas/display.h"
#include "tensorcas/error.h"

namespace tensorcas::pickle {
namespace {

class Dumper {
 public:
  Dumper(int protocol, const Substitute& substitute)
      : has_bytes_(protocol > 2),
        has_sets_(protocol > 3),
        substitute_(substitute),
        out_(protocol) {}

  Bytes run(Ref root) && {
    put(root_ = followed(root));
    return out_.finish();
  }

 private:
  using enum Opcode;

  /// An object to write, and the one that it is the substitute for.
  struct Identity {
    Ref original;
    Ref object;
  };

  Writer& put(Ref reference) {
    const Ref original = followed(reference);
    if (as<None>(original)) return out_.op(kNone);
    if (const auto* flag = as<bool>(original)) return out_.boolean(*flag);
    if (const auto* integer = as<std::int64_t>(original)) return out_.wide_integer(*integer);
    const Ref object = memo_.contains(original) ? original : substitute_(original);
    if (const auto known = memo_.find(object); known != memo_.end()) return recall(known->second);
    // Substitutes nest deeper than what they replace.
    if (++depth_ > 2 * kMaxDepth) {
      throw LimitError("its objects refer to each other in a chain of more than " +
                       std::to_string(2 * kMaxDepth) + "; save a flatter object");
    }
    std::visit([&](const auto& data) { make(data, {original, object}); }, object->data);
    --depth_;
    return out_;
  }

  Writer& recall(std::size_t slot) { return out_.op(kLongBinGet).operand(slot, 4); }
  bool may_recur(Identity self) const {
    return self.original->may_be_shared || self.original == root_;
  }

  /// What has one referrer is not remembered. If a cycle leads back into the arguments of a call,
  /// they are then written afresh, and the call does not get a list that is still being filled.
  void remember(Identity self) {
    if (!may_recur(self) && self.object == self.original) return;
    if (may_recur(self)) memo_[self.original] = slots_;
    memo_[self.object] = slots_;
    out_.op(kLongBinPut).operand(slots_++, 4);
  }

  /// Turns the parts on the stack into the object, and returns true. If a part leads back to the
  /// object, then writing that part has made it already: `discards` drop the parts instead.
  bool assemble(Identity self, Opcode opcode, std::initializer_list<Opcode> discards) {
    const auto known = memo_.find(memo_.contains(self.original) ? self.original : self.object);
    if (known == memo_.end()) {
      out_.op(opcode);
      remember(self);
      return true;
    }
    for (const Opcode discard : discards) out_.op(discard);
    recall(known->second);
    return false;
  }

  // An object is remembered before it is filled, so that its contents can refer to it.

  void make(const Tuple& tuple, Identity self) {
    put_marked(tuple.elements);
    assemble(self, kTuple, {kPopMark});
  }
  void make(const List& list, Identity self) {
    assemble(self, kEmptyList, {});
    append(list.elements);
  }
  void make(const Dict& dict, Identity self) {
    assemble(self, kEmptyDict, {});
    assign(dict);
  }
  void make(const Set& set, Identity self) {
    if (set.is_frozen) return void(call_set_type("frozenset", set, self));
    if (has_sets_) {
      assemble(self, kEmptySet, {});
    } else if (may_recur(self) && !begun_sets_.insert(self.original).second) {
      return void(assemble(self, kEmptySet, {}));  // It holds itself. The outer call fills it.
    } else if (call_set_type("set", set, self)) {
      return;
    }
    put_marked(set.elements).op(kAddItems);
  }
  bool call_set_type(const char* name, const Set& set, Identity self) {
    write(Global{"builtins", name});
    out_.op(kEmptyList);
    append(set.elements);
    out_.op(kTuple1);
    return assemble(self, kReduce, {kPop, kPop});
  }
  void make(const Call& call, Identity self) {
    put(call.callee);
    put(call.arguments);
    if (call.keywords != nullptr) put(call.keywords);
    const bool is_first = call.keywords != nullptr
                              ? assemble(self, kNewObjEx, {kPop, kPop, kPop})
                              : assemble(self, call.is_new ? kNewObj : kReduce, {kPop, kPop});
    if (!is_first) return;
    append(call.appended.elements);
    assign(call.assigned);
    if (call.state != nullptr) put(call.state).op(kBuild);
  }
  void make(const PersistentId& persistent, Identity self) {
    put(persistent.id);
    assemble(self, kBinPersId, {kPop});
  }
  void make(const Cycle& cycle, Identity /*self*/) { put(cycle.target); }
  template <class Leaf>
  void make(const Leaf& leaf, Identity self) {
    write(leaf);
    remember(self);
  }

  void write(None /*none*/) { out_.op(kNone); }
  void write(bool value) { out_.boolean(value); }
  void write(double value) { out_.number(value); }
  void write(std::int64_t value) { out_.wide_integer(value); }
  void write(const BigInt& value) {
    const bool is_short = value.bytes.size() < 256;
    out_.op(is_short ? kLong1 : kLong4).sized(value.bytes, is_short ? 1 : 4);
  }

  void write(const std::string& text) { out_.op(kBinUnicode).sized(bytes_of(text), 4); }
  void write(const Bytes& bytes) {
    if (has_bytes_) return static_cast<void>(out_.op(kBinBytes8).sized(bytes, 8));
    std::string latin1;
    for (const std::byte each : bytes)
      utf8::unchecked::append(std::to_integer<unsigned>(each), std::back_inserter(latin1));
    write(Global{"_codecs", "encode"});
    write(latin1);
    write(std::string("latin1"));
    out_.op(kTuple2).op(kReduce);
  }

  void write(const Global& global) {
    const std::string lines = global.module + '\n' + global.name + '\n';
    if (std::ranges::count(lines, '\n') != 2) {
      throw FormatError(quote(lines) + " cannot be the name of a class");
    }
    out_.op(kGlobal).raw(bytes_of(lines));
  }

  void append(const std::vector<Ref>& elements) {
    if (!elements.empty()) put_marked(elements).op(kAppends);
  }
  void assign(const Dict& dict) {
    if (dict.items.empty()) return;
    out_.op(kMark);
    for (const auto& [key, value] : dict.items) {
      put(key);
      put(value);
    }
    out_.op(kSetItems);
  }
  Writer& put_marked(const std::vector<Ref>& objects) {
    out_.op(kMark);
    for (const Ref object : objects) put(object);
    return out_;
  }

  bool has_bytes_;  ///< Protocol 2 has no opcode for them.
  bool has_sets_;
  const Substitute& substitute_;
  std::unordered_map<Ref, std::size_t> memo_;
  std::unordered_set<Ref> begun_sets_;
  Ref root_ = nullptr;
  std::size_t slots_ = 0;
  std::size_t depth_ = 0;
  Writer out_;
};

}  // namespace

Bytes dump(Ref root, int protocol, const Substitute& substitute) {
  return Dumper(protocol, substitute).run(root);
}

}  // namespace tensorcas::pickle
