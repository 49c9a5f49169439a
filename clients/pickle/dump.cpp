#include "clients/pickle/dump.h"

#include <algorithm>
#include <unordered_map>

#include "clients/bytes.h"
#include "clients/pickle/emitter.h"
#include "tensorcas/display.h"
#include "tensorcas/error.h"

namespace tensorcas::pickle {
namespace {

class Dumper {
 public:
  Dumper(int protocol, const Substitute& substitute)
      : has_bytes_(protocol > 2), substitute_(substitute), out_(protocol) {}

  Bytes run(Ref root) && {
    put(root);
    return out_.finish();
  }

 private:
  using enum Opcode;

  Emitter& put(Ref original) {
    if (as<None>(original) || as<bool>(original) || as<std::int64_t>(original)) {
      return put_data(original);
    }
    const Ref object = memo_.contains(original) ? original : substitute_(original);
    if (const auto known = memo_.find(object); known != memo_.end()) {
      return out_.op(kLongBinGet).operand(known->second, 4);
    }
    put_data(object);
    memo_[original] = memo_[object] = slots_;
    return out_.op(kLongBinPut).operand(slots_++, 4);
  }

  Emitter& put_data(Ref object) {
    std::visit([&](const auto& data) { write(data); }, object->data);
    return out_;
  }

  void write(None /*none*/) { out_.op(kNone); }
  void write(bool value) { out_.boolean(value); }
  void write(double value) { out_.number(value); }
  void write(std::int64_t value) { out_.integer(value); }
  void write(const BigInt& value) {
    const bool is_short = value.bytes.size() < 256;
    out_.op(is_short ? kLong1 : kLong4).sized(value.bytes, is_short ? 1 : 4);
  }

  /// Python 2 wrote binary data as text.
  void write(const std::string& text) {
    if (has_bytes_ && !is_decodable(text)) return write(copy_of(bytes_of(text)));
    out_.op(kBinUnicode).sized(bytes_of(text), 4);
  }
  void write(const Bytes& bytes) {
    if (has_bytes_) return static_cast<void>(out_.op(kBinBytes8).sized(bytes, 8));
    std::string latin1;
    for (const std::byte each : bytes) {
      const auto code = std::to_integer<unsigned>(each);
      if (code >= 0x80) latin1 += static_cast<char>(0xC0 | code >> 6);
      latin1 += static_cast<char>(code >= 0x80 ? 0x80 | (code & 0x3F) : code);
    }
    write(Global{"_codecs", "encode"});
    write(latin1);
    write(std::string("latin1"));
    out_.op(kTuple2).op(kReduce);
  }

  void write(const Tuple& tuple) { put_marked(tuple.elements).op(kTuple); }
  void write(const List& list) {
    out_.op(kEmptyList);
    append(list);
  }
  void write(const Dict& dict) {
    out_.op(kEmptyDict);
    assign(dict);
  }
  void write(const Set& set) {
    write(Global{"builtins", set.is_frozen ? "frozenset" : "set"});
    write(List{set.elements});
    out_.op(kTuple1).op(kReduce);
  }

  void write(const Global& global) {
    const std::string lines = global.module + '\n' + global.name + '\n';
    if (std::ranges::count(lines, '\n') != 2) {
      throw FormatError(quote(lines) + " cannot be the name of a class");
    }
    out_.op(kGlobal).raw(bytes_of(lines));
  }
  void write(const Call& call) {
    put(call.callee);
    put(call.arguments);
    if (call.keywords != nullptr) put(call.keywords);
    out_.op(call.keywords != nullptr ? kNewObjEx : call.is_new ? kNewObj : kReduce);
    append(call.appended);
    assign(call.assigned);
    if (call.state != nullptr) put(call.state).op(kBuild);
  }
  void write(const PersistentId& persistent) { put(persistent.id).op(kBinPersId); }
  void write(Cycle /*cycle*/) { throw FormatError("it holds an object that contains itself"); }

  void append(const List& list) {
    if (!list.elements.empty()) put_marked(list.elements).op(kAppends);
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
  Emitter& put_marked(const std::vector<Ref>& objects) {
    out_.op(kMark);
    for (const Ref object : objects) put(object);
    return out_;
  }

  bool has_bytes_;  ///< Protocol 2 has no opcode for them.
  const Substitute& substitute_;
  std::unordered_map<Ref, std::size_t> memo_;
  std::size_t slots_ = 0;
  Emitter out_;
};

}  // namespace

Bytes dump(Ref root, int protocol, const Substitute& substitute) {
  return Dumper(protocol, substitute).run(root);
}

}  // namespace tensorcas::pickle
