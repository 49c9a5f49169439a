#include "clients/pickle/reader.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <utility>

#include "clients/pickle/bounds.h"
#include "clients/pickle/opcodes.h"
#include "clients/pickle/unicode.h"
#include "support/bytes.h"
#include "tensorcas/error.h"

namespace tensorcas::pickle {
namespace {

/// Little-endian, of at most 8 bytes.
std::uint64_t to_unsigned(ByteSpan bytes) {
  std::uint64_t value = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    value |= std::to_integer<std::uint64_t>(bytes[i]) << (8 * i);
  }
  return value;
}

std::int64_t to_signed(ByteSpan bytes) {
  if (bytes.empty()) return 0;
  const std::size_t unused = 64 - 8 * bytes.size();
  return static_cast<std::int64_t>(to_unsigned(bytes) << unused) >> unused;
}

[[noreturn]] void refuse(const std::string& what) {
  throw FormatError("a pickle uses " + what + ", which cannot be read; write it again with a " +
                    "protocol from 1 to 5, without extension codes or out-of-band buffers");
}

/// Pickle's stack machine, with records in place of imports and calls.
class Unpickler {
 public:
  explicit Unpickler(ByteSpan input) : input_(input) {}

  Document run() && {
    Opcode previous = Opcode::kProto;
    for (Opcode opcode = next_opcode(); opcode != Opcode::kStop; opcode = next_opcode()) {
      const bool drops_a_call = opcode == Opcode::kPop && previous == Opcode::kReduce;
      drops_a_call ? drop_repeated_call() : step(opcode);
      previous = opcode;
    }
    document_.root = pop();
    document_.size = position_;
    return std::move(document_);
  }

 private:
  void step(Opcode opcode) {
    using enum Opcode;
    // clang-format off
    switch (opcode) {
      case kProto:           return check_protocol(number(1));
      case kFrame:           return begin_frame();

      case kMark:            return marks_.push_back(stack_.size());
      case kPop:             return discard();
      case kPopMark:         return static_cast<void>(pop_to_mark());
      case kDup:             return push_again(top());
      case kBinPut:          return remember(number(1));
      case kLongBinPut:      return remember(number(4));
      case kMemoize:         return remember(remembered_);
      case kBinGet:          return recall(number(1));
      case kLongBinGet:      return recall(number(4));

      case kNone:            return push(None{});
      case kNewTrue:         return push(true);
      case kNewFalse:        return push(false);
      case kInt:
      case kLong:            return push_decimal(line());
      case kBinInt1:         return push(static_cast<std::int64_t>(number(1)));
      case kBinInt2:         return push(static_cast<std::int64_t>(number(2)));
      case kBinInt:          return push_integer(take(4));
      case kLong1:           return push_integer(sized(1));
      case kLong4:           return push_integer(sized(4));
      case kBinFloat:        return push(std::bit_cast<double>(__builtin_bswap64(number(8))));

      case kShortBinString:  return push_python2_string(sized(1));
      case kBinString:       return push_python2_string(sized(4));
      case kShortBinUnicode: return push_text(sized(1));
      case kBinUnicode:      return push_text(sized(4));
      case kBinUnicode8:     return push_text(sized(8));
      case kShortBinBytes:   return push(copy_of(sized(1)));
      case kBinBytes:        return push(copy_of(sized(4)));
      case kBinBytes8:       return push(copy_of(sized(8)));
      case kByteArray8:      return push_bytearray(sized(8));

      case kEmptyTuple:      return push(Tuple{});
      case kTuple1:          return push(Tuple{pop(1)});
      case kTuple2:          return push(Tuple{pop(2)});
      case kTuple3:          return push(Tuple{pop(3)});
      case kTuple:           return push(Tuple{pop_to_mark()});
      case kEmptyList:       return push(List{});
      case kList:            return push(List{pop_to_mark()});
      case kAppend:          return append(pop(1));
      case kAppends:         return append(pop_to_mark());
      case kEmptyDict:       return push(Dict{});
      case kDict:            return push_dict(pop_to_mark());
      case kSetItem:         return assign(pop(2));
      case kSetItems:        return assign(pop_to_mark());
      case kEmptySet:        return push(Set{});
      case kFrozenSet:       return push(Set{pop_to_mark(), true});
      case kAddItems:        return add_to_set(pop_to_mark());

      case kGlobal:          return push(Global{line(), line()});
      case kStackGlobal:     return push_global(pop(2));
      case kReduce:          return push_call(pop(2), /*is_new=*/false);
      case kNewObj:          return push_call(pop(2), /*is_new=*/true);
      case kNewObjEx:        return push_call(pop(3), /*is_new=*/true);
      case kBuild:           return set_state(pop());
      case kBinPersId:       return push(PersistentId{pop()});

      default:               refuse("opcode " + std::to_string(static_cast<int>(opcode)));
    }
    // clang-format on
  }

  // The input.

  ByteSpan take(std::uint64_t size) {
    if (size > input_.size() - position_) throw EndsEarly();
    expect(position_ >= frame_end_ || size <= frame_end_ - position_, "it overruns a frame");
    position_ += size;
    return input_.subspan(position_ - size, size);
  }
  std::uint64_t number(std::size_t width) { return to_unsigned(take(width)); }
  ByteSpan sized(std::size_t width) { return take(number(width)); }
  Opcode next_opcode() { return static_cast<Opcode>(number(1)); }

  std::string line() {
    const ByteSpan rest = input_.subspan(position_);
    const auto length = std::find(rest.begin(), rest.end(), std::byte{'\n'}) - rest.begin();
    return string_of(take(length + 1).first(length));
  }

  void check_protocol(std::uint64_t protocol) const {
    if (protocol < 2 || protocol > 5) refuse("protocol " + std::to_string(protocol));
  }

  /// Python's fast unpickler drops what is left of a frame that is overrun, and would then run
  /// other opcodes than those that are read here.
  void begin_frame() {
    const std::uint64_t size = number(8);
    if (size > input_.size() - position_) throw EndsEarly();
    expect(position_ >= frame_end_, "a frame begins within another");
    frame_end_ = position_ + size;
  }

  // The stack, which is out of reach below the last mark, and the memo.

  std::size_t reachable() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  template <class T>
  void push(T data) {
    stack_.emplace_back(document_.add(std::move(data)))->may_be_shared = false;
  }

  void push_again(Object* object) { stack_.emplace_back(object)->may_be_shared = true; }

  Object* top() const {
    expect(reachable() > 0, "an opcode lacks its operands");
    return stack_.back();
  }

  std::vector<Ref> pop(std::size_t count) {
    expect(reachable() >= count, "an opcode lacks its operands");
    std::vector<Ref> popped(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return popped;
  }
  Ref pop() {
    const Ref popped = top();
    stack_.pop_back();
    return popped;
  }

  std::vector<Ref> pop_to_mark() {
    expect(!marks_.empty(), "an opcode lacks its mark");
    std::vector<Ref> popped = pop(reachable());
    marks_.pop_back();
    return popped;
  }

  void discard() { reachable() > 0 ? pop(1) : pop_to_mark(); }

  /// An object whose arguments lead back to it is made twice. Pickle then drops the second and
  /// recalls the first. Any other dropped call changes some object, and data cannot say how.
  void drop_repeated_call() {
    const Call& dropped = std::get<Call>(pop()->data);
    const auto next = static_cast<Opcode>(
        to_unsigned(input_.subspan(position_, position_ < input_.size() ? 1 : 0)));
    if (next == Opcode::kBinGet || next == Opcode::kLongBinGet) {
      step(next_opcode());
      if (const auto* first = as<Call>(top()); first != nullptr && first->callee == dropped.callee)
        return;
    }
    const std::vector<Ref>& arguments = as<Tuple>(dropped.arguments)->elements;
    document_.altered.insert(arguments.empty() ? nullptr : arguments.front());
  }

  /// Picklers number the slots in order. The memo is an array here and in Python's fast unpickler,
  /// so a slot far ahead would let a few bytes cost any amount of memory.
  void remember(std::uint64_t slot) {
    constexpr std::size_t kShortSlots = 256;
    expect(slot < position_ + kShortSlots, "it skips too many slots of its memo");
    if (slot >= memo_.size()) memo_.resize(slot + 1);
    if (std::exchange(memo_[slot], top()) == nullptr) ++remembered_;
  }

  void recall(std::uint64_t slot) {
    expect(slot < memo_.size() && memo_[slot] != nullptr,
           "it recalls an object that it never stored");
    push_again(memo_[slot]);
  }

  // Objects.

  void push_integer(ByteSpan bytes) {
    if (bytes.size() > sizeof(std::int64_t)) return push(BigInt{copy_of(bytes)});
    push(to_signed(bytes));
  }

  void push_text(ByteSpan bytes) {
    expect(is_decodable(text_of(bytes)), "it holds text that is not UTF-8");
    push(string_of(bytes));
  }

  /// Python 2 had one type for text and for binary data, such as the value of a NumPy scalar.
  /// `torch.load` decodes it as UTF-8, so whatever cannot be decoded that way must be data.
  void push_python2_string(ByteSpan bytes) {
    is_decodable(text_of(bytes)) ? push(string_of(bytes)) : push(copy_of(bytes));
  }

  /// Protocol 1 writes booleans and large integers as text.
  void push_decimal(std::string_view text) {
    if (text == "00" || text == "01") return push(text == "01");
    if (text.ends_with('L')) text.remove_suffix(1);
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error != std::errc() || end != text.end()) refuse("a decimal integer past 64 bits");
    push(value);
  }

  /// As the protocols before 5 write it.
  void push_bytearray(ByteSpan bytes) {
    const Ref arguments = document_.add(Tuple{{document_.add(copy_of(bytes))}});
    push(Call{document_.add(Global{"builtins", "bytearray"}), false, arguments});
  }

  void push_dict(const std::vector<Ref>& keys_and_values) {
    push(Dict{});
    assign(keys_and_values);
  }

  void push_global(const std::vector<Ref>& parts) {
    const auto* module = as<std::string>(parts[0]);
    const auto* name = as<std::string>(parts[1]);
    expect(module != nullptr && name != nullptr, "the name of a global is not text");
    // The parts may come from the memo, so copying long ones would let a few bytes cost any amount.
    constexpr std::size_t kLongestName = 1024;
    expect(module->size() + name->size() <= kLongestName, "the name of a global is too long");
    push(Global{*module, *name});
  }

  void push_call(const std::vector<Ref>& parts, bool is_new) {
    const Ref keywords = parts.size() > 2 ? parts[2] : nullptr;
    expect(as<Tuple>(parts[1]) != nullptr && (keywords == nullptr || as<Dict>(keywords) != nullptr),
           "the arguments of a call are of the wrong type");
    push(Call{parts[0], is_new, parts[1], keywords});
  }

  template <class T>
  T& top_as(const char* otherwise) const {
    T* found = std::get_if<T>(&top()->data);
    expect(found != nullptr, otherwise);
    return *found;
  }

  void append(const std::vector<Ref>& elements) {
    auto* call = std::get_if<Call>(&top()->data);
    List& list = call != nullptr ? call->appended : top_as<List>("it appends to what is no list");
    list.elements.insert(list.elements.end(), elements.begin(), elements.end());
  }

  void assign(const std::vector<Ref>& keys_and_values) {
    expect(keys_and_values.size() % 2 == 0, "a key has no value");
    auto* call = std::get_if<Call>(&top()->data);
    Dict& dict = call != nullptr ? call->assigned : top_as<Dict>("it assigns to what is no dict");
    for (std::size_t i = 0; i < keys_and_values.size(); i += 2) {
      dict.items.emplace_back(keys_and_values[i], keys_and_values[i + 1]);
    }
  }

  void add_to_set(const std::vector<Ref>& elements) {
    Set& set = top_as<Set>("it adds to what is no set");
    set.elements.insert(set.elements.end(), elements.begin(), elements.end());
  }

  void set_state(Ref state) { top_as<Call>("it sets the state of plain data").state = state; }

  // Errors.

  void expect(bool condition, const char* otherwise) const {
    if (condition) return;
    throw CorruptError("a pickle is malformed before byte " + std::to_string(position_) + ": " +
                       otherwise);
  }

  ByteSpan input_;
  std::size_t position_ = 0;
  std::size_t frame_end_ = 0;
  Document document_;
  std::vector<Object*> stack_;
  std::vector<std::size_t> marks_;
  std::vector<Object*> memo_;   ///< Null where a slot is unused.
  std::size_t remembered_ = 0;  ///< The slots in use.
};

}  // namespace

Document parse(ByteSpan input) { return Unpickler(input).run(); }

void limit(Document& document) {
  constexpr std::uint64_t kFreeWeight = 1 << 22;
  constexpr std::uint64_t kWeightPerByte = 64;
  if (!document.altered.empty()) refuse("a call for its effect");
  bound(document, {kMaxDepth, kFreeWeight + kWeightPerByte * document.size});
}

Document read(ByteSpan input) {
  Document document = parse(input);
  limit(document);
  return document;
}

}  // namespace tensorcas::pickle
