#include "clients/diff/numbers.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <map>

namespace tensorcas {
namespace {

template <class T>
T element_at(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <class T>
double native(const std::byte* bytes) {
  return static_cast<double>(element_at<T>(bytes));
}

double bfloat16(const std::byte* bytes) {
  return std::bit_cast<float>(std::uint32_t{element_at<std::uint16_t>(bytes)} << 16);
}

/// A small float. One without infinities has a single NaN, with every bit set.
template <class Word, int Fraction, bool HasInfinity>
double minifloat(const std::byte* bytes) {
  constexpr int kSign = 8 * sizeof(Word) - 1;
  constexpr int kTop = (1 << (kSign - Fraction)) - 1;
  const int word = element_at<Word>(bytes);
  const int exponent = word >> Fraction & kTop;
  const int fraction = word & ((1 << Fraction) - 1);
  const double sign = word >> kSign != 0 ? -1 : 1;
  if (exponent == kTop && HasInfinity) return fraction == 0 ? sign * INFINITY : NAN;
  if (exponent == kTop && fraction == (1 << Fraction) - 1) return NAN;
  return sign * std::ldexp(fraction + (exponent != 0 ? 1 << Fraction : 0),
                           std::max(exponent, 1) - kTop / 2 - Fraction);
}

/// The 8-bit floats of AMD's GPUs. Their bias is one higher, and their NaN takes the place of -0.
template <int Fraction>
double float8_fnuz(const std::byte* bytes) {
  const int word = element_at<std::uint8_t>(bytes);
  if (word == 0x80) return NAN;
  const int exponent = (word & 0x7F) >> Fraction;
  const int fraction = word & ((1 << Fraction) - 1);
  return (word > 0x80 ? -1 : 1) *
         std::ldexp(fraction + (exponent != 0 ? 1 << Fraction : 0),
                    std::max(exponent, 1) - (1 << (6 - Fraction)) - Fraction);
}

/// A power of two, which scales a block of small floats.
double float8_e8m0(const std::byte* bytes) {
  const int exponent = element_at<std::uint8_t>(bytes);
  return exponent == 0xFF ? NAN : std::ldexp(1, exponent - 127);
}

/// Looking it up is many times as fast.
double float16(const std::byte* bytes) {
  static const std::vector<float> table = [] {
    std::vector<float> all;
    for (std::uint32_t word = 0; word <= UINT16_MAX; ++word) {
      const auto* each = reinterpret_cast<const std::byte*>(&word);
      all.push_back(static_cast<float>(minifloat<std::uint16_t, 10, true>(each)));
    }
    return all;
  }();
  return table[element_at<std::uint16_t>(bytes)];
}

template <std::size_t Width, double (*Decode)(const std::byte*)>
void decode_all(const std::byte* parts, std::size_t count, double* into) {
  for (std::size_t i = 0; i < count; ++i) into[i] = Decode(parts + i * Width);
}

}  // namespace

Numbers Numbers::of(const DType& dtype) {
  static const std::map<std::pair<std::string, std::uint32_t>, Numbers> known = {
      {{"float64", 8}, {decode_all<8, native<double>>}},
      {{"float32", 4}, {decode_all<4, native<float>>}},
      {{"bfloat16", 2}, {decode_all<2, bfloat16>}},
      {{"float16", 2}, {decode_all<2, float16>}},
      {{"float8_e5m2", 1}, {decode_all<1, minifloat<std::uint8_t, 2, true>>}},
      {{"float8_e4m3fn", 1}, {decode_all<1, minifloat<std::uint8_t, 3, false>>}},
      {{"float8_e5m2fnuz", 1}, {decode_all<1, float8_fnuz<2>>}},
      {{"float8_e4m3fnuz", 1}, {decode_all<1, float8_fnuz<3>>}},
      {{"float8_e8m0fnu", 1}, {decode_all<1, float8_e8m0>}},
      {{"complex128", 16}, {decode_all<8, native<double>>, 2}},
      {{"complex64", 8}, {decode_all<4, native<float>>, 2}},
      {{"complex32", 4}, {decode_all<2, float16>, 2}},
      {{"int64", 8}, {decode_all<8, native<std::int64_t>>}},
      {{"int32", 4}, {decode_all<4, native<std::int32_t>>}},
      {{"int16", 2}, {decode_all<2, native<std::int16_t>>}},
      {{"int8", 1}, {decode_all<1, native<std::int8_t>>}},
      {{"uint64", 8}, {decode_all<8, native<std::uint64_t>>}},
      {{"uint32", 4}, {decode_all<4, native<std::uint32_t>>}},
      {{"uint16", 2}, {decode_all<2, native<std::uint16_t>>}},
      {{"uint8", 1}, {decode_all<1, native<std::uint8_t>>}},
      {{"bool", 1}, {decode_all<1, native<std::uint8_t>>}},
  };
  const auto found = known.find({dtype.name, dtype.size});
  return found != known.end() ? found->second : Numbers{};
}

}  // namespace tensorcas
