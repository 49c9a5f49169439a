// The BLAKE3 compression function for any kind of word: a scalar, a SIMD vector or a GPU register.
//
// Include this inside a namespace, after blake3_spec.h. SIMD code must include it once for each
// target, inside Highway's per-target region: compiled outside, it passes vectors by another
// calling convention and gives wrong digests without a warning.

template <class Ops, class Word>
TENSORCAS_INLINE void mix(Word& a, Word& b, Word& c, Word& d, const Word& x, const Word& y) {
  a = Ops::add(Ops::add(a, x), b);
  d = Ops::template rotate_right<16>(Ops::exclusive_or(d, a));
  c = Ops::add(c, d);
  b = Ops::template rotate_right<12>(Ops::exclusive_or(b, c));
  a = Ops::add(Ops::add(a, y), b);
  d = Ops::template rotate_right<8>(Ops::exclusive_or(d, a));
  c = Ops::add(c, d);
  b = Ops::template rotate_right<7>(Ops::exclusive_or(b, c));
}

template <class Ops, int R, class Word>
TENSORCAS_INLINE void run_rounds(Word (&v)[16], const Word (&m)[16]) {
  mix<Ops>(v[0], v[4], v[8], v[12], m[kMessageWord<R, 0>], m[kMessageWord<R, 1>]);
  mix<Ops>(v[1], v[5], v[9], v[13], m[kMessageWord<R, 2>], m[kMessageWord<R, 3>]);
  mix<Ops>(v[2], v[6], v[10], v[14], m[kMessageWord<R, 4>], m[kMessageWord<R, 5>]);
  mix<Ops>(v[3], v[7], v[11], v[15], m[kMessageWord<R, 6>], m[kMessageWord<R, 7>]);
  mix<Ops>(v[0], v[5], v[10], v[15], m[kMessageWord<R, 8>], m[kMessageWord<R, 9>]);
  mix<Ops>(v[1], v[6], v[11], v[12], m[kMessageWord<R, 10>], m[kMessageWord<R, 11>]);
  mix<Ops>(v[2], v[7], v[8], v[13], m[kMessageWord<R, 12>], m[kMessageWord<R, 13>]);
  mix<Ops>(v[3], v[4], v[9], v[14], m[kMessageWord<R, 14>], m[kMessageWord<R, 15>]);
  if constexpr (R < 6) run_rounds<Ops, R + 1>(v, m);
}

/// Absorbs one block into the chaining value `cv`.
template <class Ops, class Word>
TENSORCAS_INLINE void compress(Word (&cv)[8], const Word (&message)[16], const Word& counter_low,
                               const Word& counter_high, std::uint32_t length,
                               std::uint32_t flags) {
  Word v[16];
  for (int i = 0; i < 8; ++i) v[i] = cv[i];
  for (int i = 0; i < 4; ++i) v[8 + i] = Ops::splat(initial_word(i));
  v[12] = counter_low;
  v[13] = counter_high;
  v[14] = Ops::splat(length);
  v[15] = Ops::splat(flags);
  run_rounds<Ops, 0>(v, message);
  for (int i = 0; i < 8; ++i) cv[i] = Ops::exclusive_or(v[i], v[i + 8]);
}
