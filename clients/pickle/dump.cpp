#include "clients/pickle/dump.h"

#include <algorithm>
#include <bit>
#include <unordered_map>
#include <utility>

#include "clients/pickle/writer.h"
#include "tensorcas/display.h"
#include "tensorcas/error.h"

namespace tensorcas::pickle {
namespace {

class Dumper {
 public:
  Dumper(int protocol, const Substitute& substitute)
      : protocol_(protocol), substitute_(substitute) {}

  Bytes run(Ref root) && {
    op(Opcode::kProto).number(protocol_, 1).put(root).op(Opcode::kStop);
    return std::move(out_);
  }

 private:
  using enum Opcode;

  Dumper& put(Ref original) {
    if (as<None>(original) || as<bool>(original) || as<std::int64_t>(original))
      return put_data(original);
    const Ref object = memo_.contains(original) ? original : substitute_(original);
    if (const auto known = memo_.find(object); known != memo_.end()) {
      return op(kLongBinGet).number(known->second, 4);
    }
    put_data(object);
    memo_[original] = memo_[object] = slots_;
    return op(kLongBinPut).number(slots_++, 4);
  }

  Dumper& put_data(Ref object) {
    std::visit([&](const auto& data) { write(data); }, object->data);
    return *this;
  }

  void write(None /*none*/) { op(kNone); }
  void write(bool value) { op(value ? kNewTrue : kNewFalse); }
  void write(double value) {
    op(kBinFloat).number(__builtin_bswap64(std::bit_cast<std::uint64_t>(value)), 8);
  }
  void write(std::int64_t value) {
    if (std::in_range<std::int32_t>(value)) {
      op(kBinInt).number(value, 4);
    } else {
      op(kLong1).number(8, 1).number(value, 8);
    }
  }
  void write(const BigInt& value) {
    value.bytes.size() < 256 ? op(kLong1).sized(value.bytes, 1) : op(kLong4).sized(value.bytes, 4);
  }

  /// Python 2 wrote binary data as text.
  void write(const std::string& text) {
    const ByteSpan bytes = std::as_bytes(std::span(text));
    if (!is_decodable(text) && protocol_ > 2) return write(Bytes(bytes.begin(), bytes.end()));
    op(kBinUnicode).sized(bytes, 4);
  }
  void write(const Bytes& bytes) {
    if (protocol_ > 2) return static_cast<void>(op(kBinBytes8).sized(bytes, 8));
    std::string latin1;
    for (const std::byte each : bytes) {
      const auto code = std::to_integer<unsigned>(each);
      if (code >= 0x80) latin1 += static_cast<char>(0xC0 | code >> 6);
      latin1 += static_cast<char>(code >= 0x80 ? 0x80 | (code & 0x3F) : code);
    }
    write(Global{"_codecs", "encode"});
    write(latin1);
    write(std::string("latin1"));
    op(kTuple2).op(kReduce);
  }

  void write(const Tuple& tuple) { op(kMark).all(tuple.elements).op(kTuple); }
  void write(const List& list) { op(kEmptyList).append(list); }
  void write(const Dict& dict) { op(kEmptyDict).assign(dict); }
  void write(const Set& set) {
    write(Global{"builtins", set.is_frozen ? "frozenset" : "set"});
    write(List{set.elements});
    op(kTuple1).op(kReduce);
  }

  void write(const Global& global) {
    const std::string lines = global.module + '\n' + global.name + '\n';
    if (std::count(lines.begin(), lines.end(), '\n') != 2) {
      throw FormatError(quote(lines) + " cannot be the name of a class");
    }
    op(kGlobal).raw(std::as_bytes(std::span(lines)));
  }
  void write(const Call& call) {
    put(call.callee).put(call.arguments);
    if (call.keywords != nullptr) put(call.keywords);
    op(call.keywords != nullptr ? kNewObjEx : call.is_new ? kNewObj : kReduce);
    append(call.appended).assign(call.assigned);
    if (call.state != nullptr) put(call.state).op(kBuild);
  }
  void write(const PersistentId& persistent) { put(persistent.id).op(kBinPersId); }
  void write(Cycle /*cycle*/) { throw FormatError("it holds an object that contains itself"); }

  Dumper& append(const List& list) {
    return list.elements.empty() ? *this : op(kMark).all(list.elements).op(kAppends);
  }
  Dumper& assign(const Dict& dict) {
    if (dict.items.empty()) return *this;
    op(kMark);
    for (const auto& [key, value] : dict.items) put(key).put(value);
    return op(kSetItems);
  }
  Dumper& all(const std::vector<Ref>& objects) {
    for (const Ref object : objects) put(object);
    return *this;
  }

  Dumper& op(Opcode opcode) { return number(static_cast<std::uint8_t>(opcode), 1); }
  Dumper& number(std::uint64_t value, std::size_t width) {
    return raw(std::as_bytes(std::span(&value, 1)).first(width));
  }
  Dumper& sized(ByteSpan bytes, std::size_t width) {
    if (width < 8 && bytes.size() >> (8 * width) != 0) {
      throw LimitError("it holds a value of 4 GiB or more that is not a tensor");
    }
    return number(bytes.size(), width).raw(bytes);
  }
  Dumper& raw(ByteSpan bytes) {
    out_.insert(out_.end(), bytes.begin(), bytes.end());
    return *this;
  }

  int protocol_;
  const Substitute& substitute_;
  std::unordered_map<Ref, std::size_t> memo_;
  std::size_t slots_ = 0;
  Bytes out_;
};

}  // namespace

Bytes dump(Ref root, int protocol, const Substitute& substitute) {
  return Dumper(protocol, substitute).run(root);
}

}  // namespace tensorcas::pickle
