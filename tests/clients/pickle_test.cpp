#include <limits>
#include <random>

#include "clients/pickle/dump.h"
#include "clients/pickle/reader.h"
#include "clients/pickle/writer.h"
#include "support/bytes.h"
#include "tensorcas/display.h"
#include "tests/cpp/support/fixtures.h"

namespace tensorcas::pickle {
namespace {

using namespace std::string_literals;

/// Like Python's repr(), and walks everything that an object holds.
struct Printer {
  std::string operator()(Ref object) const { return std::visit(*this, object->data); }
  std::string operator()(None /*none*/) const { return "None"; }
  std::string operator()(bool flag) const { return flag ? "True" : "False"; }
  std::string operator()(std::int64_t integer) const { return std::to_string(integer); }
  std::string operator()(const BigInt& big) const { return "int" + (*this)(big.bytes); }
  std::string operator()(double number) const { return std::to_string(number); }
  std::string operator()(const std::string& text) const { return "'" + text + "'"; }
  std::string operator()(const Bytes& bytes) const {
    return "<" + std::to_string(bytes.size()) + ">";
  }
  std::string operator()(const List& list) const { return "[" + join(list.elements) + "]"; }
  std::string operator()(const Tuple& tuple) const { return "(" + join(tuple.elements) + ")"; }
  std::string operator()(const Set& set) const { return "{" + join(set.elements) + "}"; }
  std::string operator()(const Dict& dict) const { return "{" + join(dict.items) + "}"; }
  std::string operator()(const Global& global) const { return global.module + "." + global.name; }
  std::string operator()(const PersistentId& id) const { return "@" + (*this)(id.id); }
  std::string operator()(Cycle /*cycle*/) const { return "..."; }

  std::string operator()(const std::pair<Ref, Ref>& item) const {
    return (*this)(item.first) + ": " + (*this)(item.second);
  }

  std::string operator()(const Call& call) const {
    std::string text = (call.is_new ? "new " : "") + (*this)(call.callee) + (*this)(call.arguments);
    if (call.keywords != nullptr) text += "**" + (*this)(call.keywords);
    if (!call.appended.elements.empty()) text += (*this)(call.appended);
    if (!call.assigned.items.empty()) text += (*this)(call.assigned);
    return call.state != nullptr ? text + " with " + (*this)(call.state) : text;
  }

  template <class T>
  std::string join(const std::vector<T>& parts) const {
    std::string text;
    for (const T& part : parts) text += (text.empty() ? "" : ", ") + (*this)(part);
    return text;
  }
};

Document parse(const std::string& input) { return read(std::as_bytes(std::span(input))); }
std::string show(const std::string& input) { return Printer{}(parse(input).root); }

std::string repeat(const std::string& part, std::size_t count) {
  std::string text;
  while (count-- > 0) text += part;
  return text;
}

// What CPython 3.11 writes.

const std::string kProtocol2 =
    "\x80\x02}q\x00(X\x04\x00\x00\x00noneq\x01NX\x05\x00\x00\x00"
    "flagsq\x02]q\x03(\x88\x89"
    "eX\x04\x00\x00\x00intsq\x04]q\x05(K\x00K\xffM\x00\x01J\x00\x00\x01\x00J\xff\xff\xff\xff"
    "\x8a\x05\x00\x00\x00\x80\x00\x8a\x08\x00\x00\x00\x00\x00\x00\x00\x80"
    "eX\x03\x00\x00\x00"
    "bigq\x06\x8a\t\x00\x00\x00\x00\x00\x00\x00\x00\x01X\x01\x00\x00\x00xq\x07"
    "G?\xe0\x00\x00\x00\x00\x00\x00X\x04\x00\x00\x00textq\x08X\x02\x00\x00\x00\xc3\xa9q\t"
    "X\x06\x00\x00\x00tuplesq\n]q\x0b()K\x01\x85q\x0cK\x01K\x02\x86q\rK\x01K\x02K\x03\x87q\x0e"
    "(K\x01K\x02K\x03K\x04tq\x0f"
    "eu."s;

const std::string kProtocol5 =
    "\x80\x05\x95 \x00\x00\x00\x00\x00\x00\x00]\x94(C\x02"
    "ab\x94\x96\x01\x00\x00\x00\x00\x00\x00\x00"
    "c\x94\x8f\x94(K\x01\x90(K\x02\x91\x94"
    "e."s;

const std::string kInstances =
    "\x80\x04\x95p\x00\x00\x00\x00\x00\x00\x00]\x94(\x8c\x0b"
    "collections\x94\x8c\x0bOrderedDict\x94\x93\x94)R\x94\x8c\x01"
    "a\x94K\x01s}\x94\x8c\x01m\x94K\x02sb\x8c\x08"
    "argparse\x94\x8c\tNamespace\x94\x93\x94)\x81\x94}\x94\x8c\x02lr\x94K\x01sbh\x01\x8c\x05"
    "deque\x94\x93\x94)R\x94K\x07"
    "ae."s;

const std::string kTupleInItself =
    "\x80\x02(]q\x00(h\x00K\x01K\x02K\x03tq\x01"
    "aK\x01K\x02K\x03"
    "1h\x01."s;

TEST(Pickles, OfPlainDataReadAsPythonWroteThem) {
  EXPECT_EQ(show(kProtocol2),
            "{'none': None, 'flags': [True, False], "
            "'ints': [0, 255, 256, 65536, -1, 2147483648, -9223372036854775808], 'big': int<9>, "
            "'x': 0.500000, 'text': 'é', 'tuples': [(), (1), (1, 2), (1, 2, 3), (1, 2, 3, 4)]}");
  EXPECT_EQ(show(kProtocol5), "[<2>, builtins.bytearray(<1>), {1}, {2}]");
}

TEST(Pickles, RecordCallsAndMakeNone) {
  EXPECT_EQ(show(kInstances),
            "[collections.OrderedDict(){'a': 1} with {'m': 2}, "
            "new argparse.Namespace() with {'lr': 1}, collections.deque()[7]]");
  EXPECT_EQ(show("\x80\x02"
                 "cos\nabort\n)R."),
            "os.abort()");
  EXPECT_EQ(show("\x80\x04"
                 "cm\nC\nK\x01\x85(U\x01kNd\x92Q."),
            "@new m.C(1)**{'k': None}");
}

TEST(Pickles, KeepSharingAndCutCycles) {
  const Document twins = parse("\x80\x02]q\x01h\x01\x86.");
  const std::vector<Ref>& elements = std::get<Tuple>(twins.root->data).elements;
  EXPECT_EQ(elements[0], elements[1]);
  EXPECT_EQ(show(kTupleInItself), "([...], 1, 2, 3)");
}

TEST(Pickles, AreDumpedWithTheirCycles) {
  const auto again = [](Ref root) {
    return Printer{}(read(dump(root, 4, [](Ref each) { return each; })).root);
  };
  const Document document = parse(kTupleInItself);
  EXPECT_EQ(again(document.root), "([...], 1, 2, 3)");
  EXPECT_EQ(again(std::get<Tuple>(document.root->data).elements[0]), "[(..., 1, 2, 3)]");
}

TEST(Pickles, AreBoundedInDepthAndInRepetition) {
  EXPECT_EQ(show("\x80\x02N" + repeat("\x85", kMaxDepth - 1) + ".").size(), 2 * kMaxDepth + 2);
  EXPECT_ERROR(parse("\x80\x02N" + repeat("\x85", kMaxDepth) + "."), LimitError, "deep");
  EXPECT_ERROR(parse("\x80\x02N" + repeat("\x85", 100'000) + "."), LimitError, "deep");
  // The deep path goes through an object that was first reached by a shallow one.
  const std::string half = repeat("\x85", kMaxDepth / 2 + 1);
  EXPECT_ERROR(parse("\x80\x02N" + half + "2" + half + "\x86."), LimitError, "deep");
  EXPECT_ERROR(parse("\x80\x02N" + repeat("2\x86", 100) + "."), LimitError, "repeats");
  const std::string long_text = "\x80\x02X\x00\x00\x01\x00"s + std::string(1 << 16, 'x');
  EXPECT_ERROR(parse(long_text + repeat("2\x86", 10) + "."), LimitError, "repeats");
}

TEST(Pickles, ThatAreMalformedSayHow) {
  const std::pair<std::string, const char*> cases[] = {
      {"\x8e\xff\xff\xff\xff\xff\xff\xff\xff.", "ends early"},
      {"cos\nabort", "ends early"},
      {".", "lacks its operands"},
      {"N(\x85.", "lacks its operands"},
      {"Nt.", "lacks its mark"},
      {"j\xff\xff\xff\xff.", "never stored"},
      {"Nq\x02h\x01.", "never stored"},
      {"Nr\xff\xff\xff\x7f.", "skips too many slots"},
      {"\x95\x02\0\0\0\0\0\0\0M\x01\x01."s, "overruns a frame"},
      {"\x95\x0b\0\0\0\0\0\0\0\x95\x02\0\0\0\0\0\0\0N."s, "within another"},
      {")Na.", "no list"},
      {"]NNs.", "no dict"},
      {"](N\x90.", "no set"},
      {"}(Nu.", "no value"},
      {"NN\x93.", "not text"},
      {"NNR.", "arguments"},
      {"}Nb.", "plain data"},
  };
  for (const auto& malformed : cases) {
    EXPECT_ERROR(parse("\x80\x04" + malformed.first), CorruptError, malformed.second);
  }
  EXPECT_ERROR(parse("(lp0\n."), FormatError, "opcode 112");
  EXPECT_ERROR(parse("\x80\x06N."), FormatError, "protocol 6");
  EXPECT_ERROR(parse("\x80\x05\x97."), FormatError, "opcode 151");
}

TEST(Pickles, ThatAreTruncatedOrMutatedThrowOrCanBeWalked) {
  std::mt19937 random(1);
  int readable = 0;
  int refused = 0;
  for (const std::string& sample : {kProtocol2, kProtocol5, kInstances, kTupleInItself}) {
    for (std::size_t size = 0; size < sample.size(); ++size) {
      EXPECT_THROW(parse(sample.substr(0, size)), Error);
    }
    for (int round = 0; round < 2000; ++round) {
      std::string mutant = sample;
      for (int i = round % 3; i >= 0; --i) {
        mutant[random() % mutant.size()] = kInstances[random() % kInstances.size()];
      }
      try {
        readable += show(mutant).empty() ? 0 : 1;
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(readable, 500);
  EXPECT_GT(refused, 500);
}

TEST(Pickles, ThatAreWrittenReadBack) {
  Writer out;
  out.begin().text("plain").begin().none().boolean(true).number(-2.5).bytes(Bytes(300)).end_tuple();
  out.text(std::string(256, 'k')).begin();
  for (const std::int64_t integer : {0L, 255L, 256L, -1L, 1L << 31, -(1L << 31)}) {
    out.integer(integer);
  }
  out.integer(std::numeric_limits<std::int64_t>::min()).as_persistent_id().end_list().end_dict();
  EXPECT_EQ(Printer{}(read(out.finish()).root),
            "{'plain': (None, True, -2.500000, <300>), '" + std::string(256, 'k') +
                "': [0, 255, 256, -1, 2147483648, -2147483648, @-9223372036854775808]}");
}

TEST(Pickles, AreWrittenOnlyWithTextThatPythonCanDecode) {
  EXPECT_EQ(Printer{}(read(Writer().text("aé€😀").finish()).root), "'aé€😀'");
  for (const char* text : {"\x80", "\xc3", "\xc3(", "\xc0\xaf", "\xf4\x90\x80\x80", "\xff"}) {
    EXPECT_THROW(Writer().text(text), InvalidArgumentError) << escape(text);
  }
}

TEST(Pickles, HoldOnlyTextThatPythonCanDecode) {
  const auto read_text = [](std::string_view pickled) { return read(bytes_of(pickled)); };
  EXPECT_EQ(*as<std::string>(read_text("\x8c\x04z\xed\xb2\x80.").root), "z\xed\xb2\x80");
  EXPECT_THROW(read_text("\x8c\x02\xed\xb2."), CorruptError);
  // A string of Python 2 is text if it can be.
  EXPECT_EQ(*as<std::string>(read_text("U\x02\xc3\xa9.").root), "é");
  EXPECT_EQ(*as<Bytes>(read_text("U\x01\xe9.").root), Bytes{std::byte{0xe9}});
}

}  // namespace
}  // namespace tensorcas::pickle
